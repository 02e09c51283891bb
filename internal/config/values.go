package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// A setter parses one key's value and stores it in a field. The value has one of the types
// that nodeValue returns.
type setter func(value any) error

// scalar returns a setter that parses the value's text. viper's own getters are not used,
// because they turn a bad value into zero.
func scalar[T any](field *T, parse func(text string) (T, error)) setter {
	return func(value any) (err error) {
		text, isText := value.(string)
		if !isText {
			return errors.New("this takes one value, not a list; remove the brackets or dashes")
		}
		*field, err = parse(text)
		return err
	}
}

func choice(field *string, options ...string) setter {
	return scalar(field, func(text string) (string, error) {
		if !slices.Contains(options, text) {
			return "", fmt.Errorf("%q is not one of %s", text, strings.Join(options, ", "))
		}
		return text, nil
	})
}

func name(field *string) setter {
	return scalar(field, func(text string) (string, error) {
		if ok, _ := regexp.MatchString(`^[^-:,\[\x00-\x1f][^:,\x00-\x1f]*$`, text); !ok {
			return "", fmt.Errorf("%q is not the name of a user or group; write one name, such as stepmgr", text)
		}
		return text, nil
	})
}

func boolean(field *bool) setter {
	return scalar(field, func(text string) (bool, error) {
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return true, nil
		case "false", "no", "off":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", text)
	})
}

func duration(field *time.Duration, least time.Duration) setter {
	return scalar(field, func(text string) (time.Duration, error) {
		d, err := quantity.ParseDuration(text)
		if err == nil && d < least {
			err = fmt.Errorf("%q is too short; write %s or more", text, quantity.FormatDuration(least))
		}
		return d, err
	})
}

// stragglerWait reads how long to wait for stragglers. It stores nil for "working", which
// means for as long as they keep working.
func stragglerWait(field **uint64) setter {
	return scalar(field, func(text string) (*uint64, error) {
		if strings.EqualFold(text, "working") {
			return nil, nil
		}
		d, err := quantity.ParseDuration(text)
		return quantity.USec(d), err
	})
}

// oomAction stores nil for "continue", because that is already a job's default.
func oomAction(field **api.OOMAction) setter {
	return scalar(field, func(text string) (*api.OOMAction, error) {
		action := api.OOMAction(text)
		if action == api.OOMContinue {
			return nil, nil
		} else if !slices.Contains(limits.OOMActions(), action) {
			return nil, fmt.Errorf("%q is not one of continue, term, kill", text)
		}
		return &action, nil
	})
}

// warning reads the signal that is sent before the time limit. It stores nil for "none".
func warning(field **api.Warning) setter {
	return scalar(field, func(text string) (*api.Warning, error) {
		warning, err := signals.ParseWarning(text)
		if err != nil || warning.Number == 0 {
			return nil, err
		}
		return warning, nil
	})
}

func count(field *int, least int) setter {
	return scalar(field, func(text string) (int, error) {
		n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
		if err != nil || n < least {
			return 0, fmt.Errorf("%q is not a whole number of %d or more", text, least)
		}
		return n, nil
	})
}

func percent(field *int, least int) setter {
	return scalar(field, func(text string) (int, error) {
		n, err := strconv.Atoi(strings.TrimSuffix(text, "%"))
		if err != nil || n < least || n > 100 {
			return 0, fmt.Errorf("%q is not a whole number from %d to 100", text, least)
		}
		return n, nil
	})
}

func size(field *uint64) setter { return scalar(field, quantity.ParseSize) }

func sizeAtLeast(field *uint64, least uint64) setter {
	return scalar(field, func(text string) (uint64, error) {
		bytes, err := quantity.ParseSize(text)
		if err == nil && bytes < least {
			err = fmt.Errorf("%q is too small; use at least %s", text, quantity.FormatSize(least))
		}
		return bytes, err
	})
}

// limit reads a limit in the same way as the corresponding flag. It stores nil for 0,
// which means no limit.
func limit(field **uint64, parse func(string) (uint64, error)) setter {
	return scalar(field, func(text string) (*uint64, error) {
		value, err := quantity.OrUnlimited(parse)(text)
		if value == 0 {
			return nil, err
		}
		return &value, err
	})
}

func parseShare(text string, mayBeZero bool) (float32, error) {
	share, err := strconv.ParseFloat(strings.TrimSuffix(text, "%"), 32)
	if err != nil || math.IsNaN(share) || math.IsInf(share, 0) || share < 0 {
		return 0, fmt.Errorf("%q is not a percentage; write a number, such as 100 or 97.5", text)
	} else if share == 0 && !mayBeZero {
		return 0, errors.New("no job could run in 0% of its memory; write a higher percentage")
	}
	return float32(share), nil
}

func share(field *float32, mayBeZero bool) setter {
	return scalar(field, func(text string) (float32, error) { return parseShare(text, mayBeZero) })
}

func shareOrNone(field **float32, mayBeZero bool) setter {
	return scalar(field, func(text string) (*float32, error) {
		if text == "none" {
			return nil, nil
		}
		share, err := parseShare(text, mayBeZero)
		return &share, err
	})
}

// command reads a program and its arguments. It refuses a plain string, which
// only a shell could split.
func command(field *[]string) setter {
	return func(value any) error {
		const example = "[/usr/local/sbin/drain, --now]"
		words, isList := value.([]any)
		if !isList {
			return fmt.Errorf("%q is not a list; no shell is involved, so write the program and each argument, as in %s", fmt.Sprint(value), example)
		}
		for i, word := range words {
			text, isText := word.(string)
			if !isText || strings.ContainsRune(text, 0) {
				return fmt.Errorf("item %d is not plain text; put it in quotes", i+1)
			} else if i == 0 && !strings.HasPrefix(text, "/") {
				return fmt.Errorf("%q is not an absolute path; write one, as in %s", text, example)
			}
			*field = append(*field, text)
		}
		return nil
	}
}

// address reads "host:port". A port without a host means loopback, so that the listener is
// open to other machines only if the administrator asks for that.
func address(field *string) setter {
	return scalar(field, func(text string) (string, error) {
		if text == "" {
			return "", nil
		}
		host, port, err := net.SplitHostPort(text)
		if err != nil {
			host, port = "", text
		}
		number, errPort := strconv.ParseUint(port, 10, 16)
		_, errIP := netip.ParseAddr(host)
		isName, _ := regexp.MatchString(`^([A-Za-z0-9][A-Za-z0-9.-]*)?$`, host)
		if errPort != nil || number == 0 || (errIP != nil && !isName) {
			return "", fmt.Errorf(`%q is not an address; write a port from 1 to 65535 such as 9464, HOST:PORT, or "" for none`, text)
		}
		return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), strconv.FormatUint(number, 10)), nil
	})
}
