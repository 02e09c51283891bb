// Package signals reads and writes signals as users name them.
package signals

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// The real-time signals, as glibc and "kill -l" number them.
const (
	firstRealTime unix.Signal = 34
	Last          unix.Signal = 64
)

// Name returns a signal's name without "SIG", or "" if it has none.
func Name(signal unix.Signal) string {
	switch {
	case signal < firstRealTime:
		return strings.TrimPrefix(unix.SignalName(signal), "SIG")
	case signal == firstRealTime:
		return "RTMIN"
	case signal == Last:
		return "RTMAX"
	}
	return fmt.Sprintf("RTMIN+%d", signal-firstRealTime)
}

// Parse reads a number, or any name that "kill -l" prints, in either case.
func Parse(text string) (unix.Signal, error) {
	if number, err := strconv.ParseUint(text, 10, 31); err == nil {
		if number < 1 || number > uint64(Last) {
			return 0, fmt.Errorf("there is no signal %d; give a name, or a number from 1 to %d", number, Last)
		}
		return unix.Signal(number), nil
	}
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if signal, found := map[string]unix.Signal{"IOT": unix.SIGIOT, "CLD": unix.SIGCLD, "POLL": unix.SIGPOLL}[name]; found {
		return signal, nil
	}
	for signal := unix.Signal(1); signal <= Last && name != ""; signal++ {
		if name == Name(signal) || (signal >= firstRealTime && name == fmt.Sprintf("RTMAX-%d", Last-signal)) {
			return signal, nil
		}
	}
	return 0, fmt.Errorf("%q is not a signal; give a name or number from \"kill -l\"", text)
}

// ParseWarning reads SIGNAL@DURATION. For "none" it returns a warning whose Number is 0.
func ParseWarning(text string) (*api.Warning, error) {
	if text == "none" {
		return new(api.Warning), nil
	}
	name, lead, found := strings.Cut(text, "@")
	if !found {
		return nil, fmt.Errorf("%.80q does not say how long before the time limit; write one such as USR1@90s, or none", text)
	}
	signal, err := Parse(name)
	if err != nil {
		return nil, err
	}
	before, err := quantity.ParseDuration(lead)
	return &api.Warning{Number: int(signal), BeforeUSec: *quantity.USec(before)}, err
}

// FormatWarning is the reverse of ParseWarning.
func FormatWarning(warning api.Warning) string {
	if warning.Number == 0 {
		return "none"
	}
	return cmp.Or(Name(unix.Signal(warning.Number)), strconv.Itoa(warning.Number)) + "@" + quantity.FormatDuration(quantity.Duration(&warning.BeforeUSec))
}
