package commands

import (
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/signals"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

func signalCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "signal ID SIGNAL",
		Short:             "Send a signal to every process of a job or step",
		Long:              "signal sends a signal, given as TERM, SIGUSR1, RTMIN+1 or 15, to every process of a\njob or step.",
		Args:              arguments("ID", "SIGNAL"),
		ValidArgsFunction: completeArguments(suggestLive(mayControl, hasStarted), suggestSignals),
		RunE: func(command *cobra.Command, args []string) error {
			id, name := args[0], args[1]
			signal, err := signals.Parse(name)
			_, notSignal := signals.Parse(id)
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
