package commands

import (
	"context"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/reach"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

func queueCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "queue [flags]",
		Short: "Show the state of the queue, or pause or resume it",
		Long: `queue says whether the queue is paused, and how many jobs are pending. If you have a
manager of your own besides the system's, it shows both queues. "stepmgr list"
shows the jobs themselves.`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return unknownCommand(command, args[0])
			}
			return nil
		},
		RunE: func(command *cobra.Command, _ []string) error {
			queues, err := askQueues(command.Context())
			if err != nil {
				return err
			} else if len(queues) == 0 {
				queues = []display.Queue{{Manager: ownManagerName()}}
			}
			if asJSON {
				return writeJSON(os.Stdout, queues, true)
			}
			return display.For(os.Stdout).Queues(queues)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print a JSON array with the queue of each manager")
	command.AddCommand(&cobra.Command{
		Use:   "pause [REASON...]",
		Short: "Keep all pending jobs from starting",
		Long: `pause keeps all pending jobs from starting until "stepmgr queue resume", also across
a reboot. Running jobs go on, and new ones can be submitted. Users see the reason
in "stepmgr list" and "stepmgr why".

Root pauses the system's queue. Anybody else can pause only a queue of their own.`,
		Example: `  stepmgr queue pause "new GPU driver at 14:00"`,
		RunE: func(command *cobra.Command, words []string) error {
			return tellWhichQueue(queueToPause().PauseQueue(command.Context(), strings.Join(words, " ")))
		},
	}, &cobra.Command{
		Use:   "resume",
		Short: "Let pending jobs start again",
		Long:  `resume undoes "stepmgr queue pause".`,
		Args:  arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			return tellWhichQueue(queueToPause().ResumeQueue(command.Context()))
		},
	})
	return command
}

// queueToPause returns the caller's own manager. For a user who has no queue of their own,
// it returns the system's, which then says that only root may pause it.
func queueToPause() *client.Client {
	if system := reach.Node.System(); system != nil && !reach.Node.OwnMayHave(reach.LiveSteps) {
		return system
	}
	return reach.Node.Own()
}

// tellWhichQueue keeps a user who has forgotten sudo from believing that the system's queue has changed.
func tellWhichQueue(err error) error {
	if err == nil && reach.Node.System() != nil {
		warn("this changed only the queue of your own manager; only root can pause or resume the system's")
	}
	return err
}

// askQueues returns the state of each manager's queue. With an error it still returns those that have answered.
func askQueues(ctx context.Context) (queues []display.Queue, err error) {
	for _, manager := range reach.Managers(reach.LiveSteps) {
		queue, problem := manager.Queue(ctx)
		if problem != nil {
			err = problem
			continue
		}
		name := display.SystemManager
		if manager.Socket == reach.Node.Own().Socket {
			name = ownManagerName()
		}
		queues = append(queues, display.Queue{Manager: name, Queue: queue})
	}
	return queues, err
}

func ownManagerName() string {
	if os.Geteuid() == 0 && reach.Node.System() == nil {
		return display.SystemManager
	}
	return display.OwnManager
}

func isPending(r api.Record) bool { return r.State == api.Pending }
func isHeld(r api.Record) bool    { return r.Pending != nil && r.Pending.Reason == api.PendingHeld }
func isNotHeld(r api.Record) bool { return !isHeld(r) }
