package quantity

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// MaxDuration keeps sums of durations far from overflow.
	MaxDuration = 20 * 365 * day
)

// ParseDuration reads a duration that has its units: "500ms", "90s", "1h30m",
// "2d12h". Only 0 needs none.
func ParseDuration(text string) (time.Duration, error) {
	bad := fmt.Errorf("%q is not a duration; write a number with its unit, such as 30s, 5m, 1h30m or 2d", text)
	rest, total := strings.ToLower(strings.TrimSpace(text)), 0.0
	if rest == "" || strings.ContainsAny(rest, "+-") {
		return 0, bad
	}
	if days, after, found := strings.Cut(rest, "d"); found {
		count, err := strconv.ParseFloat(days, 64)
		if err != nil || strings.Trim(days, "0123456789.") != "" {
			return 0, bad
		}
		rest, total = after, count*float64(day)
	}
	var remainder time.Duration
	if rest != "" {
		var err error
		if remainder, err = time.ParseDuration(strings.ReplaceAll(rest, "min", "m")); err != nil {
			return 0, bad
		}
	}
	if total+float64(remainder) > float64(MaxDuration) {
		return 0, tooLong(text)
	}
	return time.Duration(total) + remainder, nil
}

func tooLong(text string) error {
	return fmt.Errorf("%q is longer than 20 years; check its unit", text)
}

// ParseTimeLimit reads a duration, or one of Slurm's forms: M, M:S, H:M:S, D-H,
// D-H:M and D-H:M:S. It returns 0 for no limit.
func ParseTimeLimit(text string) (time.Duration, error) {
	bad := fmt.Errorf("%q is not a time limit; write minutes (10), H:M:S (02:00:00), D-H (1-12) or units (90s, 1h30m)", text)
	trimmed := strings.ToLower(strings.TrimSpace(text))
	if trimmed == "-1" || trimmed == "infinite" || trimmed == "unlimited" {
		return 0, nil
	}
	if strings.Trim(trimmed, "0123456789:-") != "" {
		limit, err := ParseDuration(text)
		if err != nil {
			return 0, bad
		}
		return limit, nil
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
		return 0, bad
	}
	var limit time.Duration
	for i, field := range fields {
		count, err := strconv.ParseUint(field, 10, 63)
		if err != nil {
			return 0, bad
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

// USec converts a duration to the microseconds of the API. It rounds up, since
// 0 can mean no limit.
func USec(d time.Duration) *uint64 { return new(uint64((d + time.Microsecond - 1) / time.Microsecond)) }

// Duration converts the microseconds of the API; nil gives 0.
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
