package quantity

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Period is the span of time that a date stands for, including both First and Last. It
// is a whole month, day or second, or a single instant.
type Period struct{ First, Last time.Time }

func instant(t time.Time) Period { return Period{t, t} }

const periodRemedy = `write a duration before now (2h, 7d) or a date (2026-01-05, "2026-01-05 10:00")`

// ParsePeriod reads a duration before now, a date, a time, or @ followed by the seconds
// since 1970. A date or time without a zone is taken to be in the zone of now.
func ParsePeriod(text string, now time.Time) (Period, error) {
	if exact, err := time.Parse(time.RFC3339, text); err == nil {
		return instant(exact), nil
	}
	trimmed := strings.ToLower(strings.TrimSpace(text))
	today := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, time.UTC)
	switch {
	case trimmed == "now":
		return instant(now), nil
	case trimmed == "today":
		return between(today, today.Add(day), now.Location()), nil
	case trimmed == "yesterday":
		return between(today.Add(-day), today, now.Location()), nil
	case strings.HasPrefix(trimmed, "@"):
		// The limit of 36 bits refuses a timestamp in milliseconds, which needs more.
		seconds, err := strconv.ParseUint(trimmed[1:], 10, 36)
		if err != nil {
			return Period{}, fmt.Errorf("%q is not a time; after the @, write the whole seconds since 1970", text)
		}
		return instant(time.Unix(int64(seconds), 0)), nil
	case regexp.MustCompile(`^\d{8,}$`).MatchString(trimmed):
		return Period{}, fmt.Errorf("%q is not a time; write a date as 2026-01-05, or the seconds since 1970 after an @", text)
	case regexp.MustCompile(`^\d\d?:`).MatchString(trimmed):
		return parseDate(text, today.Format(time.DateOnly)+" "+trimmed, now.Location())
	case regexp.MustCompile(`^\d+[-/]\d|^\d+\.\d+\.\d|^[a-z]{3} \d`).MatchString(trimmed):
		return parseDate(text, trimmed, now.Location())
	}
	// journalctl writes "-2h" and "2h ago".
	ago, err := parseDuration(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "-"), " ago"), "time", periodRemedy)
	return instant(now.Add(-ago)), err
}

// parseDate reads date, which is the user's text in lower case, with today's date put in
// front if the user gave only a time. text is the original, for error messages.
func parseDate(text, date string, local *time.Location) (Period, error) {
	// "stepmgr status" puts the weekday first, and the name of the zone last.
	parts := regexp.MustCompile(`^(?:(?:mon|tue|wed|thu|fri|sat|sun) )?(\d{4}-\d\d?(?:-\d\d?)?)(?:[t ](\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?))? ?([a-z]+|[-+]\d\d(?::?\d\d)?)?$`).FindStringSubmatch(date)
	// In 2026-01-05-14:30 the last dash joins a time to the date. It must not be read as
	// the offset of a zone.
	if parts == nil || regexp.MustCompile(`^(?:[a-z]{3} )?\d+-\d+-\d+-`).MatchString(date) {
		return Period{}, fmt.Errorf(`%q is not a time; write the year, month and day in that order, and hours from 0 to 23, as in "2026-01-05 10:00"`, text)
	}
	date, clock, zoneText := parts[1], parts[2], strings.ToUpper(parts[3])
	layout := "2006-1-2"
	switch {
	case strings.Count(clock, ":") == 2:
		layout += " 15:04:05"
	case clock != "":
		layout += " 15:04"
	case strings.Count(date, "-") == 1:
		layout = "2006-1"
	}
	wall, err := time.Parse(layout, strings.TrimSpace(date+" "+clock))
	if err != nil {
		return Period{}, fmt.Errorf("%q is not a time, because the calendar has no such day or the clock no such time; write the year, month and day in that order", text)
	}
	zone, known := zoneNamed(zoneText, wall, local)
	switch {
	case !known:
		return Period{}, fmt.Errorf("%q is not a time, because %s is not the local time zone on that day; write UTC, or an offset such as +01:00", text, zoneText)
	case layout == "2006-1":
		return between(wall, wall.AddDate(0, 1, 0), zone), nil
	case clock == "":
		return between(wall, wall.Add(day), zone), nil
	case strings.Count(clock, ":") == 2 && !strings.ContainsAny(clock, ".,"):
		// Tables show whole seconds, so a time that is copied from one must match its row.
		period := whenClockShows(wall, zone)
		period.Last = period.Last.Add(time.Second - time.Nanosecond)
		return period, nil
	}
	return whenClockShows(wall, zone), nil
}

// zoneNamed reads an offset, UTC, or an abbreviation of the local zone. It accepts no
// other abbreviations, because most of them mean different zones in different countries.
func zoneNamed(text string, wall time.Time, local *time.Location) (*time.Location, bool) {
	switch text {
	case "":
		return local, true
	case "Z", "UTC", "GMT":
		return time.UTC, true
	}
	for _, layout := range []string{"-07:00", "-0700", "-07"} {
		if parsed, err := time.Parse(layout, text); err == nil {
			_, offset := parsed.Zone()
			return time.FixedZone(text, offset), true
		}
	}
	period := whenClockShows(wall, local)
	for _, t := range []time.Time{period.First, period.Last} {
		if name, offset := t.Zone(); name == text {
			return time.FixedZone(name, offset), true
		}
	}
	return nil, false
}

// between returns the period from one midnight to just before another.
func between(from, to time.Time, zone *time.Location) Period {
	return Period{whenClockShows(from, zone).First, whenClockShows(to, zone).First.Add(-time.Nanosecond)}
}

// whenClockShows returns the moment at which the clocks of a zone show a given date and
// time. wall holds that date and time as if they were UTC. If the clocks show it twice,
// because summer time ends, the period runs from the first time to the second. If they
// skip it, the period is the instant at which they jump.
func whenClockShows(wall time.Time, zone *time.Location) Period {
	var shown []time.Time
	before, after := wall.Add(-day).In(zone), wall.Add(day).In(zone)
	for _, near := range []time.Time{before, after} {
		_, offset := near.Zone()
		candidate := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := candidate.Zone(); actual == offset {
			shown = append(shown, candidate)
		}
	}
	if len(shown) == 0 {
		jump, _ := after.ZoneBounds()
		return instant(jump)
	}
	return Period{shown[0], shown[len(shown)-1]}
}
