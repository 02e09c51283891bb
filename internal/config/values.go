package config

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/viper"

	"github.com/stepmgr/stepmgr/internal/quantity"
)

// A setter reads one key into its field.
type setter func(v *viper.Viper, key string) error

// scalar reads from the value's text, since viper's own getters turn a bad
// value into zero.
func scalar[T any](field *T, parse func(text string) (T, error)) setter {
	return func(v *viper.Viper, key string) (err error) {
		*field, err = parse(fmt.Sprint(v.Get(key)))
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
			return "", fmt.Errorf("%q is not a group's name; write one name, such as stepmgr", text)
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

// command reads a program and its arguments. It refuses a plain string, which
// only a shell could split.
func command(field *[]string) setter {
	return func(v *viper.Viper, key string) error {
		const example = "[/usr/local/sbin/drain, --now]"
		words, isList := v.Get(key).([]any)
		if !isList {
			return fmt.Errorf("%q is not a list; no shell is involved, so write the program and each argument, as in %s", fmt.Sprint(v.Get(key)), example)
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

// address reads "host:port". A port alone stays on loopback, so that reaching
// other machines takes a deliberate choice.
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
