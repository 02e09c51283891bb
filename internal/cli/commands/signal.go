package commands

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

// The real-time signals, as glibc and "kill -l" number them.
const (
	firstRealTimeSignal unix.Signal = 34
	lastSignal          unix.Signal = 64
)

func signalCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "signal ID SIGNAL",
		Short:             "Send a signal to every process of a job or step",
		Long:              "signal sends a signal, given as TERM, SIGUSR1, RTMIN+1 or 15, to every process of a\njob or step.",
		Args:              arguments("ID", "SIGNAL"),
		ValidArgsFunction: completeArguments(suggestLive(mayControl), suggestSignals),
		RunE: func(command *cobra.Command, args []string) error {
			id, name := args[0], args[1]
			signal, err := parseSignal(name)
			_, notSignal := parseSignal(id)
			// "9" is a job as well as a signal, so only a name shows that the two were swapped.
			mayBeSwapped := notSignal == nil && strings.Trim(id, "0123456789") != ""
			if err == nil {
				err = sendSignal(command, id, signal)
			}
			if mayBeSwapped && (signal == 0 || api.CodeOf(err) == api.NoSuchJob) {
				return fmt.Errorf("the id comes before the signal; write \"stepmgr signal %s %s\"", name, id)
			}
			return err
		},
	}
}

func sendSignal(command *cobra.Command, id string, signal unix.Signal) error {
	manager, err := managerOf(command.Context(), id)
	if err != nil {
		return err
	}
	return manager.Signal(command.Context(), api.Target{ID: id}, signal)
}

// signalName returns a signal's name without "SIG", or "" if it has none.
func signalName(signal unix.Signal) string {
	switch {
	case signal < firstRealTimeSignal:
		return strings.TrimPrefix(unix.SignalName(signal), "SIG")
	case signal == firstRealTimeSignal:
		return "RTMIN"
	case signal == lastSignal:
		return "RTMAX"
	}
	return fmt.Sprintf("RTMIN+%d", signal-firstRealTimeSignal)
}

// parseSignal reads a number, or any name that "kill -l" prints, in either case.
func parseSignal(text string) (unix.Signal, error) {
	if number, err := strconv.ParseUint(text, 10, 31); err == nil {
		if number < 1 || number > uint64(lastSignal) {
			return 0, fmt.Errorf("there is no signal %d; give a name, or a number from 1 to %d", number, lastSignal)
		}
		return unix.Signal(number), nil
	}
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if signal, found := map[string]unix.Signal{"IOT": unix.SIGIOT, "CLD": unix.SIGCLD, "POLL": unix.SIGPOLL}[name]; found {
		return signal, nil
	}
	for signal := unix.Signal(1); signal <= lastSignal && name != ""; signal++ {
		if name == signalName(signal) || (signal >= firstRealTimeSignal && name == fmt.Sprintf("RTMAX-%d", lastSignal-signal)) {
			return signal, nil
		}
	}
	return 0, fmt.Errorf("%q is not a signal; give a name or number from \"kill -l\"", text)
}
