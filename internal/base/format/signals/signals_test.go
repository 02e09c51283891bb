package signals

import (
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestEverySignalIsReadByNumberAndByName(t *testing.T) {
	for signal := unix.Signal(1); signal <= Last; signal++ {
		texts, name := []string{strconv.Itoa(int(signal))}, Name(signal)
		// glibc keeps 32 and 33 for itself.
		if (name == "") != (signal == 32 || signal == 33) {
			t.Errorf("signal %d has the name %q", signal, name)
		} else if name != "" {
			texts = append(texts, name, "SIG"+name, strings.ToLower("SIG"+name))
		}
		for _, text := range texts {
			if have, err := Parse(text); have != signal || err != nil {
				t.Errorf("%q: want %d, have %d, %v", text, signal, have, err)
			}
		}
	}
}

func TestNamesAreThoseOfKill(t *testing.T) {
	for text, want := range map[string]unix.Signal{
		"TERM": unix.SIGTERM, "usr1": unix.SIGUSR1, "IOT": unix.SIGABRT, "CLD": unix.SIGCHLD, "POLL": unix.SIGIO,
		"RTMIN": 34, "RTMIN+15": 49, "RTMAX-14": 50, "RTMAX": 64,
	} {
		if have, err := Parse(text); have != want || err != nil {
			t.Errorf("%q: want %d, have %d, %v", text, want, have, err)
		}
	}
}

func TestWarningsSurviveFormatting(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var want api.Warning
		if want.Number = rapid.IntRange(0, int(Last)).Draw(t, "signal"); want.Number != 0 {
			want.BeforeUSec = 1e6 * rapid.Uint64Range(0, 3600).Draw(t, "seconds")
		}
		if have, err := ParseWarning(FormatWarning(want)); err != nil || *have != want {
			t.Fatalf("%v is written as %q, and read as %v, %v", want, FormatWarning(want), have, err)
		}
	})
}

func TestParseWarning(t *testing.T) {
	for text, want := range map[string]api.Warning{"none": {}, "USR1@90s": {Number: 10, BeforeUSec: 90e6}, "15@1h30m": {Number: 15, BeforeUSec: 5400e6}} {
		if have, err := ParseWarning(text); err != nil || *have != want {
			t.Errorf("%q: want %v, have %v, %v", text, want, have, err)
		}
	}
}

func TestRefusalsNameTheRemedy(t *testing.T) {
	for phrase, texts := range map[string][]string{
		"write one such as USR1@90s, or none":   {"", "USR1", "90s"},
		"give a name, or a number from 1 to 64": {"0@1s", "65@1s"},
		`give a name or number from "kill -l"`:  {"@1s", "SIG@1s", "-9@1s", "USR3@1s", "RTMIN+31@1s", "RTMAX-31@1s"},
		"write a number with its unit":          {"USR1@", "USR1@90", "USR1@-1s", "USR1@1s@2s"},
	} {
		for _, text := range texts {
			if _, err := ParseWarning(text); err == nil || !strings.Contains(err.Error(), phrase) {
				t.Errorf("%q: want %q, have %v", text, phrase, err)
			}
		}
	}
}
