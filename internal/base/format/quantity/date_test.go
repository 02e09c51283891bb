package quantity

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func noonIn(t *testing.T, name string) time.Time {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return time.Date(2026, 1, 5, 12, 0, 0, 0, zone)
}

// inUTC parses a period, and writes its ends to the millisecond.
func inUTC(now time.Time) func(string) (string, error) {
	return func(text string) (string, error) {
		const layout = "01-02 15:04:05.999"
		period, err := ParsePeriod(text, now)
		if period.First.Equal(period.Last) {
			return period.First.UTC().Format(layout), err
		}
		return period.First.UTC().Format(layout) + " to " + period.Last.UTC().Format(layout), err
	}
}

func TestParsePeriod(t *testing.T) {
	accepts(t, inUTC(noonIn(t, "Europe/Berlin")), map[string]string{
		"now":                         "01-05 11:00:00",
		"2h":                          "01-05 09:00:00",
		"-2h":                         "01-05 09:00:00",
		"1.5 hours ago":               "01-05 09:30:00",
		"today":                       "01-04 23:00:00 to 01-05 22:59:59.999",
		"Yesterday":                   "01-03 23:00:00 to 01-04 22:59:59.999",
		"9:30":                        "01-05 08:30:00",
		"@1767610800":                 "01-05 11:00:00",
		"2026-02":                     "01-31 23:00:00 to 02-28 22:59:59.999",
		"2026-1-2":                    "01-01 23:00:00 to 01-02 22:59:59.999",
		"2026-01-02 UTC":              "01-02 00:00:00 to 01-02 23:59:59.999",
		"2026-07-02T10:00":            "07-02 08:00:00",
		"2026-01-02 10:00:01":         "01-02 09:00:01 to 01-02 09:00:01.999",
		"2026-01-02T10:00:01.25Z":     "01-02 10:00:01.25",
		"2026-01-02T10:00:01+01:00":   "01-02 09:00:01",
		"2026-01-02T10:00-05:00":      "01-02 15:00:00",
		"2026-01-02 10:00 +0530":      "01-02 04:30:00",
		"Fri 2026-01-02 10:00:01 CET": "01-02 09:00:01 to 01-02 09:00:01.999",
	})
}

func TestPeriodsAroundSummerTime(t *testing.T) {
	accepts(t, inUTC(noonIn(t, "Europe/Berlin")), map[string]string{
		"2026-03-29":            "03-28 23:00:00 to 03-29 21:59:59.999",
		"2026-03-29 02:30":      "03-29 01:00:00",
		"2026-10-25":            "10-24 22:00:00 to 10-25 22:59:59.999",
		"2026-10-25 02:30":      "10-25 00:30:00 to 10-25 01:30:00",
		"2026-10-25 02:30 CEST": "10-25 00:30:00",
		"2026-10-25 02:30 CET":  "10-25 01:30:00",
	})
	// Chile's clocks skip midnight itself.
	accepts(t, inUTC(noonIn(t, "America/Santiago")), map[string]string{"2024-09-08": "09-08 04:00:00 to 09-09 02:59:59.999"})
}

func TestPeriodsAreRefusedWithTheirCause(t *testing.T) {
	now := noonIn(t, "Europe/Berlin")
	for text, cause := range map[string]string{
		"":                     "is empty",
		"7":                    "7 has no unit",
		"1y":                   "no fixed length",
		"1767610800":           "after an @",
		"20260105":             "write a date as 2026-01-05",
		"@1767610800000":       "whole seconds",
		"01/05/2026":           "year, month and day",
		"5.1.2026":             "year, month and day",
		"2026-01-05-14:30":     `as in "2026-01-05 10:00"`,
		"2026-01-05-09":        `as in "2026-01-05 10:00"`,
		"2026-02-30":           "no such day",
		"2026-13-01":           "no such day",
		"2026-01-05 25:00":     "no such time",
		"2026-01-05 10:00 EST": "EST is not the local time zone",
		"tomorrow":             "write a duration before now",
	} {
		if _, err := ParsePeriod(text, now); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: want %q, have %v", text, cause, err)
		}
	}
}
