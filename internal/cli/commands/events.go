package commands

import (
	"context"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

func eventsCommand() *cobra.Command {
	var selectors selectionFlags
	var asJSON bool
	command := &cobra.Command{
		Use:   "events [flags]",
		Short: "Follow what happens to jobs and steps",
		Long: `events prints a line for each event until it is interrupted. If events are lost,
because the manager restarted or they were read too slowly, it says so on standard
error and goes on.`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) error {
			ctx := command.Context()
			selected, err := selectors.resolve(ctx)
			if err != nil {
				return err
			}
			var printing sync.Mutex
			screen := display.For(os.Stdout)
			show := func(event api.Event) error {
				if !selected.keeps(event.Record) {
					return nil
				}
				printing.Lock()
				defer printing.Unlock()
				if asJSON {
					return writeJSON(os.Stdout, event, false)
				}
				return screen.Event(event)
			}
			failed := make(chan error)
			for _, manager := range eventSources() {
				go func() { failed <- followEvents(ctx, manager, selected.filter, show) }()
			}
			// The job may yet be created, so this must not delay the subscriptions.
			go selected.warnOfUnknown(ctx, nil)
			return <-failed
		},
	}
	selectors.register(command.Flags())
	command.Flags().BoolVar(&asJSON, "json", false, "print each event as one line of JSON")
	return command
}

// eventSources lists the managers to follow. It includes the caller's own manager even if
// that has to be started, since it may get jobs later.
func eventSources() []*client.Client {
	if enclosing := reach.Node.Enclosing(); enclosing != nil {
		return []*client.Client{enclosing}
	} else if system := reach.Node.System(); system != nil {
		return []*client.Client{reach.Node.Own(), system}
	}
	return []*client.Client{reach.Node.Own()}
}

func followEvents(ctx context.Context, manager *client.Client, filter api.Filter, show func(api.Event) error) error {
	everSubscribed := false
	subscribed := func() {
		if everSubscribed {
			say("some events were missed; \"stepmgr list --all\" shows where things stand")
		}
		everSubscribed = true
	}
	for {
		err := manager.Events(ctx, filter, subscribed, show)
		if code := api.CodeOf(err); !everSubscribed || (code != api.Unavailable && code != api.TooMany) || !reach.Pause(ctx) {
			return err
		}
	}
}
