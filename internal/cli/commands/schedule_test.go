package commands

import (
	"testing"
	"time"
)

func TestBeginLooksAhead(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	must(t, err)
	// Summer time begins in the following night.
	now := time.Date(2026, 3, 28, 15, 0, 0, 0, berlin)
	for text, want := range map[string]string{
		"now":              "03-28 15:00",
		"+2h":              "03-28 17:00",
		"now+1h30m":        "03-28 16:30",
		"NOW + 90s":        "03-28 15:01",
		"in 2 days":        "03-30 16:00",
		"2h":               "03-28 17:00",
		"2h ago":           "03-28 13:00",
		"22:00":            "03-28 22:00",
		"9:30":             "03-29 09:30",
		"15:00":            "03-28 15:00",
		"13:00 UTC":        "03-29 15:00",
		"tomorrow":         "03-29 00:00",
		"Tomorrow 06:00":   "03-29 06:00",
		"2026-03-01 10:00": "03-01 10:00",
		"2026-04-01":       "04-01 00:00",
		"@1775000000":      "04-01 01:33",
		"":                 "",
		"+2":               "",
		"soon":             "",
		"25:00":            "",
		"tomorrow morning": "",
	} {
		begin, err := parseBegin(text, now)
		if have := begin.In(berlin).Format("01-02 15:04"); (err != nil) != (want == "") || (err == nil && have != want) {
			t.Errorf("%q: want %q, have %s, %v", text, want, have, err)
		}
	}
}
