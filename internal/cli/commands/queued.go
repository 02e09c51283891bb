package commands

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A queuedStart is the wait of "run --queue".
type queuedStart struct {
	// accepted says that a manager has had the step in its queue.
	accepted bool
}

// start outlasts a manager's absence once the step has been accepted, since the wait may
// have taken hours. The key makes a repeated request find a step that has started meanwhile.
func (q *queuedStart) start(ctx context.Context, manager *client.Client, spec api.StepSpec) (api.Result, error) {
	spec.Key = cmp.Or(spec.Key, rand.Text())
	for told := false; ; told = true {
		result, err := manager.StartQueued(ctx, spec, q.hearPending)
		if api.CodeOf(err) != api.Unavailable || !q.accepted {
			return result, err
		}
		if !told {
			say("still waiting, although " + err.Error())
		}
		if !pause(ctx) {
			return result, ctx.Err()
		}
	}
}

// hearPending keeps quiet in a log, where make and its kind would repeat it for every command.
func (q *queuedStart) hearPending(record api.Record) {
	if !q.accepted && isTerminal(os.Stderr) {
		tellPending(record)
	}
	q.accepted = true
}

func tellPending(record api.Record) {
	say(explain.Subject(record) + " is pending: " + explain.Waiting(record, display.For(os.Stderr).User))
}
