// Package forms reads and writes times, sizes and ids as Slurm spells them.
package forms

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

const day = 24 * time.Hour

// Elapsed writes a duration as sacct does: [D-]HH:MM:SS.
func Elapsed(d time.Duration) string {
	clock := fmt.Sprintf("%02d:%02d:%02d", d%day/time.Hour, d%time.Hour/time.Minute, d%time.Minute/time.Second)
	if d >= day {
		return fmt.Sprintf("%d-%s", d/day, clock)
	}
	return clock
}

// ShortElapsed writes a duration as squeue does: [[D-H]H:M]M:SS.
func ShortElapsed(d time.Duration) string {
	switch text := Elapsed(d); {
	case d >= day:
		return text
	case d >= time.Hour:
		return strings.TrimPrefix(text, "0")
	default:
		return strings.TrimPrefix(text[len("00:"):], "0")
	}
}

// CPUTime writes a duration as sacct's TotalCPU does, with milliseconds below an hour.
func CPUTime(d time.Duration) string {
	if d == 0 || d >= time.Hour {
		return Elapsed(d)
	}
	return fmt.Sprintf("%s.%03d", Elapsed(d)[len("00:"):], d%time.Second/time.Millisecond)
}

// Date writes a time in the local zone. For the zero time it returns unknown.
func Date(at time.Time, unknown string) string {
	if at.IsZero() {
		return unknown
	}
	return at.Local().Format("2006-01-02T15:04:05")
}

// ParseDate reads an instant. A time of day without a date is today's.
func ParseDate(text string, now time.Time) (time.Time, error) {
	at, _, err := parseDate(text, now)
	return at, err
}

// ParseBegin is like ParseDate, but for a time in the future. A time of day that has
// already passed means tomorrow.
func ParseBegin(text string, now time.Time) (time.Time, error) {
	at, onlyClock, err := parseDate(text, now)
	if onlyClock && at.Before(now) {
		at = at.AddDate(0, 0, 1)
	}
	return at, err
}

func parseDate(text string, now time.Time) (at time.Time, onlyClock bool, err error) {
	word := strings.ToUpper(strings.TrimSpace(text))
	year, month, today := now.Date()
	on := func(day int, clock time.Time) time.Time {
		return time.Date(year, month, day, clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
	}
	if offset, relative := strings.CutPrefix(word, "NOW"); relative {
		if d, ok := parseOffset(offset); ok {
			return now.Add(d), false, nil
		}
	} else if days, named := map[string]int{"TODAY": 0, "TOMORROW": 1}[word]; named {
		return on(today+days, time.Time{}), false, nil
	} else if hour, named := map[string]int{"MIDNIGHT": 0, "ELEVENSES": 11, "NOON": 12, "FIKA": 15, "TEATIME": 16}[word]; named {
		word = strconv.Itoa(hour) + ":00"
	}
	for _, layout := range []string{"15:04", "15:04:05", "3:04PM", "3:04:05PM"} {
		if clock, err := time.Parse(layout, strings.ReplaceAll(word, " ", "")); err == nil {
			return on(today, clock), true, nil
		}
	}
	for _, date := range []string{"2006-1-2", "1/2/06", "1.2.06", "010206", "1/2", "1.2", "0102"} {
		for _, clock := range []string{"", "T15:04", "T15:04:05", "-15:04", "-15:04:05", " 15:04", " 15:04:05"} {
			if at, err := time.ParseInLocation(date+clock, word, now.Location()); err == nil && at.Year() == 0 {
				return at.AddDate(year, 0, 0), false, nil
			} else if err == nil {
				return at, false, nil
			}
		}
	}
	return at, false, fmt.Errorf("%.80q is not a time; write one such as 2030-01-31T18:00, 18:00, tomorrow or now+2hours", text)
}

// parseOffset reads what follows "now". That is either nothing, or a sign and a number
// with an optional unit. The default unit is seconds.
func parseOffset(text string) (offset time.Duration, ok bool) {
	if text == "" {
		return 0, true
	}
	number := strings.TrimRight(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")
	units := map[string]time.Duration{"": time.Second, "SECOND": time.Second, "MINUTE": time.Minute, "HOUR": time.Hour, "DAY": day, "WEEK": 7 * day}
	unit := units[strings.TrimSuffix(text[len(number):], "S")]
	count, err := strconv.ParseInt(number, 10, 32)
	if err != nil || unit == 0 || !strings.ContainsAny(text[:1], "+-") || max(count, -count) > int64(quantity.MaxDuration/unit) {
		return 0, false
	}
	return time.Duration(count) * unit, true
}
