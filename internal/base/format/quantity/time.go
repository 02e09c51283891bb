package quantity

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	day = 24 * time.Hour
	// MaxDuration keeps sums of durations far from overflow.
	MaxDuration = 20 * 365 * day
)

// durationUnit returns 0 for a word that is no unit.
func durationUnit(word string) time.Duration {
	switch word {
	case "ns":
		return time.Nanosecond
	case "us", "µs", "μs", "usec":
		return time.Microsecond
	case "ms", "msec":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour
	case "d", "day", "days":
		return day
	case "w", "week", "weeks":
		return 7 * day
	}
	return 0
}

// ParseDuration reads a duration with units: "500ms", "90s", "1h30m", "2 days". Only 0 may
// be written without a unit.
func ParseDuration(text string) (time.Duration, error) {
	return parseDuration(text, "duration", "write a number with its unit, such as 30s, 5m, 1h30m or 2d")
}

// parseDuration implements ParseDuration. Its errors say that the text is not a kind, such
// as a "time limit", and end with remedy.
func parseDuration(text, kind, remedy string) (time.Duration, error) {
	bad := func(cause string) error {
		return fmt.Errorf("%q is not a %s%s; %s", text, kind, cmp.Or(numberMistake(text), cause), remedy)
	}
	rest, total := strings.ToLower(strings.TrimSpace(text)), new(big.Int)
	if rest == "0" {
		return 0, nil
	}
	for {
		number, afterNumber := cutNumber(rest)
		afterUnit := strings.TrimLeftFunc(afterNumber, unicode.IsLetter)
		word := strings.TrimSuffix(afterNumber, afterUnit)
		switch {
		case number == nil, word == "" && afterUnit != "":
			return 0, bad("")
		case word == "":
			return 0, bad(", because " + rest + " has no unit")
		case strings.HasPrefix(word, "mo"), strings.HasPrefix(word, "y"):
			return 0, bad(", because months and years have no fixed length")
		case durationUnit(word) == 0:
			return 0, bad(fmt.Sprintf(", because %q is no unit of time", word))
		}
		total.Add(total, roundUp(number, uint64(durationUnit(word))))
		if rest = strings.TrimSpace(afterUnit); rest == "" {
			break
		}
	}
	if !total.IsInt64() || total.Int64() > int64(MaxDuration) {
		return 0, tooLong(text)
	}
	return time.Duration(total.Int64()), nil
}

// AgeWarning returns a warning for an age such as "6M", which is months to systemd
// and minutes to ParseDuration. Otherwise it returns "".
func AgeWarning(text string) string {
	if number, unit := cutNumber(strings.TrimSpace(text)); number == nil || unit != "M" {
		return ""
	}
	return text + " is read as minutes; write months as days, such as 90d, or minutes with a small m"
}

func tooLong(text string) error {
	return fmt.Errorf("%q is longer than 20 years; check its unit", text)
}

// ParseTimeLimit reads a duration, or one of Slurm's forms: M, M:S, H:M:S, D-H,
// D-H:M and D-H:M:S. It returns 0 for no limit.
func ParseTimeLimit(text string) (time.Duration, error) {
	const remedy = "write minutes (10), H:M:S (02:00:00), D-H (1-12) or units (90s, 1h30m)"
	bad := func() error { return fmt.Errorf("%q is not a time limit%s; %s", text, numberMistake(text), remedy) }
	trimmed := strings.TrimSpace(text)
	if trimmed == "-1" || IsUnlimited(text) {
		return 0, nil
	}
	if strings.Trim(trimmed, "0123456789:-") != "" {
		return parseDuration(text, "time limit", remedy)
	}
	days, clock, hasDays := strings.Cut(trimmed, "-")
	fields, units := strings.Split(trimmed, ":"), []time.Duration{time.Minute, time.Second}
	if hasDays {
		fields = append([]string{days}, strings.Split(clock, ":")...)
		units = []time.Duration{day, time.Hour, time.Minute, time.Second}
	} else if len(fields) == 3 {
		units = []time.Duration{time.Hour, time.Minute, time.Second}
	}
	if len(fields) > len(units) {
		return 0, bad()
	}
	var limit time.Duration
	for i, field := range fields {
		count, err := strconv.ParseUint(field, 10, 63)
		if errors.Is(err, strconv.ErrSyntax) {
			return 0, bad()
		}
		if time.Duration(count) > (MaxDuration-limit)/units[i] {
			return 0, tooLong(text)
		}
		limit += time.Duration(count) * units[i]
	}
	return limit, nil
}

// FormatDuration writes a duration in its two largest units, such as "1h30m",
// "2.5s" or "40ms". ParseDuration reads the result.
func FormatDuration(d time.Duration) string {
	pair := func(large, small time.Duration, largeName, smallName string) string {
		text := fmt.Sprintf("%d%s", d/large, largeName)
		if rest := d % large / small; rest > 0 {
			text += fmt.Sprintf("%d%s", rest, smallName)
		}
		return text
	}
	switch {
	case d >= day:
		return pair(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return pair(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return pair(time.Minute, time.Second, "m", "s")
	case d >= time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	}
	return d.Truncate(time.Millisecond).String()
}

// USec converts a duration to microseconds, which the API uses. It rounds up so that a
// tiny duration does not become 0, which can mean no limit.
func USec(d time.Duration) *uint64 { return new(uint64((d + time.Microsecond - 1) / time.Microsecond)) }

// Duration converts the API's microseconds to a duration. It returns 0 for nil.
func Duration(usec *uint64) time.Duration {
	if usec == nil {
		return 0
	}
	return time.Duration(min(*usec, uint64(MaxDuration/time.Microsecond))) * time.Microsecond
}

// InUSec turns a parser of durations into one of microseconds.
func InUSec(parse func(string) (time.Duration, error)) func(string) (uint64, error) {
	return func(text string) (uint64, error) {
		d, err := parse(text)
		return *USec(d), err
	}
}
