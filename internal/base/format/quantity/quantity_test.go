package quantity

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func accepts[T comparable](t *testing.T, parse func(string) (T, error), cases map[string]T) {
	t.Helper()
	for text, want := range cases {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("%q: want %v, have %v, %v", text, want, got, err)
		}
	}
}

func refuses[T any](t *testing.T, parse func(string) (T, error), texts ...string) {
	t.Helper()
	for _, text := range texts {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("%q: want an error that quotes it, have %v, %v", text, got, err)
		}
	}
}

func TestParseSize(t *testing.T) {
	accepts(t, ParseSize, map[string]uint64{
		"0": 0, "512": 512 << 20, "180gb": 180 << 30, "1.5G": 1536 << 20, "4GiB": 4 << 30, " 64 M ": 64 << 20,
		"2t": 2 << 40, "1P": 1 << 50, "010M": 10 << 20, "1K": 1 << 20, "1500K": 2 << 20, "2048k": 2 << 20,
		"1536000B": 1536000, "0.1M": 104858, "4Gi": 4 << 30,
	})
	refuses(t, ParseSize, "", "G", "-1", "1,5G", "1.2.3M", "1e3", "0x10", "1/2G", "5X", "1G2M", "1025P", "99999999999999999999")
}

func TestParseTimeLimit(t *testing.T) {
	accepts(t, ParseTimeLimit, map[string]time.Duration{
		"10": 10 * time.Minute, "10:30": 630 * time.Second, "02:0:00": 2 * time.Hour, "100:00:08": 100*time.Hour + 8*time.Second,
		"1-12": 36 * time.Hour, "1-12:30": 2190 * time.Minute, "1-0:0:15": day + 15*time.Second,
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "0": 0, "-1": 0, "UNLIMITED": 0, "infinite": 0,
		"infinity": 0, "5mins": 5 * time.Minute, "010": 10 * time.Minute,
	})
	refuses(t, ParseTimeLimit, "", "-5", "1-", ":30", "1:2:3:4", "1-2-3", "1-2:3:4:5", "1.5", "soon", "7301-0", "9223372036854775807")
}

func TestParseDuration(t *testing.T) {
	accepts(t, ParseDuration, map[string]time.Duration{
		"0": 0, "500ms": 500 * time.Millisecond, "5min": 5 * time.Minute, "1H30M": 90 * time.Minute,
		"2d12h": 60 * time.Hour, "1.5d": 36 * time.Hour, "7300d": MaxDuration,
		"5mins": 5 * time.Minute, "30 sec": 30 * time.Second, "1h 30min": 90 * time.Minute, "2 weeks": 14 * day,
		"010s": 10 * time.Second, ".5s": 500 * time.Millisecond, "3µs": 3 * time.Microsecond, "0.0000000001s": 1,
	})
	refuses(t, ParseDuration, "", "10", "-1s", "+1s", "d", "1e3d", "nand", "1d5", "10:30", "7300d1h", "9999999h")
}

func TestParseCount(t *testing.T) {
	accepts(t, ParseCount, map[string]uint64{"0": 0, "010": 10, "08": 8, " 4\n": 4, "2.0": 2})
	refuses(t, ParseCount, "", "1.5", "1.000", "4K", "0x10", "+4", "-0")
	accepts(t, OrUnlimited(ParseCount), map[string]uint64{"7": 7, "Unlimited": 0, "max": 0, "infinity": 0})
}

func errorOf[T any](_ T, err error) error { return err }

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range []struct {
		err   error
		cause string
	}{
		{errorOf(ParseSize("")), "is empty"},
		{errorOf(ParseSize("-1G")), "is negative"},
		{errorOf(ParseSize("+1G")), "plus sign"},
		{errorOf(ParseSize("1,5G")), "has a comma"},
		{errorOf(ParseSize("1,024M")), "separators"},
		{errorOf(ParseSize("4e9")), "exponent"},
		{errorOf(ParseSize("0xFF")), "hexadecimal"},
		{errorOf(ParseSize("2199023255552")), "read as MiB"},
		{errorOf(ParseCount("1_000")), "separators"},
		{errorOf(ParseCount("9223372036854775808")), "too large"},
		{errorOf(ParseDuration("10")), "10 has no unit"},
		{errorOf(ParseDuration("1h30")), "30 has no unit"},
		{errorOf(ParseDuration("1,5h")), "has a comma"},
		{errorOf(ParseDuration("3months")), "no fixed length"},
		{errorOf(ParseDuration("5G")), `"g" is no unit of time`},
		{errorOf(ParseDuration("9999999h")), "longer than 20 years"},
		{errorOf(ParseTimeLimit("+30m")), "plus sign"},
		{errorOf(ParseTimeLimit("-5")), "is negative"},
		{errorOf(ParseTimeLimit("1.5")), "1.5 has no unit"},
		{errorOf(ParseTimeLimit("7301d")), "longer than 20 years"},
		{errorOf(ParseTimeLimit("99999999999999999999")), "longer than 20 years"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.cause) {
			t.Errorf("want %q, have %v", c.cause, c.err)
		}
	}
}

func TestWarnings(t *testing.T) {
	if got := SizeWarning("4294967296"); !strings.Contains(got, "means 4P; if you meant 4G, write 4294967296B") {
		t.Errorf("a size in bytes: %q", got)
	}
	if got := AgeWarning("6M"); !strings.Contains(got, "read as minutes") {
		t.Errorf("an age in months: %q", got)
	}
	if got := SizeWarning("2000000") + SizeWarning("4294967296B") + SizeWarning("") + AgeWarning("6m") + AgeWarning("1H30M"); got != "" {
		t.Errorf("a sound value gets the warning %q", got)
	}
}

func TestFormat(t *testing.T) {
	for bytes, want := range map[uint64]string{0: "0B", 1023: "1023B", 64 << 20: "64M", 1536 << 20: "1.5G", math.MaxUint64: "16E"} {
		if got := FormatSize(bytes); got != want {
			t.Errorf("%d: want %s, have %s", bytes, want, got)
		}
	}
	for d, want := range map[time.Duration]string{
		0: "0s", 40 * time.Millisecond: "40ms", 2550 * time.Millisecond: "2.5s", time.Minute: "1m", 5430 * time.Second: "1h30m", 36 * time.Hour: "1d12h",
	} {
		if got := FormatDuration(d); got != want {
			t.Errorf("%v: want %s, have %s", d, want, got)
		}
	}
}

func TestFormatCount(t *testing.T) {
	for _, c := range []struct {
		n          int
		noun, want string
	}{{0, "step", "0 steps"}, {1, "step", "1 step"}, {1, "process", "1 process"}, {2, "process", "2 processes"}} {
		if got := FormatCount(c.n, c.noun); got != c.want {
			t.Errorf("want %s, have %s", c.want, got)
		}
	}
}

func TestMicrosecondsNeitherVanishNorOverflow(t *testing.T) {
	if got := *USec(time.Nanosecond); got != 1 {
		t.Errorf("a nanosecond became %d µs", got)
	}
	if got := Duration(new(uint64(math.MaxUint64))); got != MaxDuration {
		t.Errorf("the largest value became %v", got)
	}
}

func TestSizeRoundTrip(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		bytes := rapid.Uint64Range(1<<20, 1<<59).Draw(t, "bytes")
		if got, err := ParseSize(fmt.Sprint(bytes, "B")); got != bytes || err != nil {
			t.Fatalf("in bytes: %d, %v", got, err)
		}
		// One decimal is good to a twentieth of the unit.
		if got, err := ParseSize(FormatSize(bytes)); err != nil || max(got, bytes)-min(got, bytes) > bytes/20 {
			t.Fatalf("as %s: %d, %v", FormatSize(bytes), got, err)
		}
	})
}

func TestTimeRoundTrip(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		s := rapid.Int64Range(0, int64(MaxDuration/time.Second)).Draw(t, "seconds")
		want := time.Duration(s) * time.Second
		for _, text := range []string{
			want.String(),
			fmt.Sprintf("%d:%02d", s/60, s%60),
			fmt.Sprintf("%02d:%02d:%02d", s/3600, s/60%60, s%60),
			fmt.Sprintf("%d-%02d:%02d:%02d", s/86400, s/3600%24, s/60%60, s%60),
		} {
			if got, err := ParseTimeLimit(text); got != want || err != nil {
				t.Fatalf("%s: %v, %v", text, got, err)
			}
		}
		// The second unit is at most a 24th of the first.
		if got, err := ParseDuration(FormatDuration(want)); err != nil || got > want || want-got > want/24 {
			t.Fatalf("as %s: %v, %v", FormatDuration(want), got, err)
		}
	})
}

func TestWhateverIsAcceptedIsInRange(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`([0-9]{0,20}[-:. dhmsKGPe]?){1,4}`).Draw(t, "text")
		if size, err := ParseSize(text); err == nil && size > maxSize {
			t.Fatalf("size %d", size)
		}
		if limit, err := ParseTimeLimit(text); err == nil && (limit < 0 || limit > MaxDuration) {
			t.Fatalf("time %v", limit)
		}
	})
}
