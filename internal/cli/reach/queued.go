package reach

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

// A QueuedStart is the wait of a step for its turn, while its caller stays.
type QueuedStart struct {
	// Pending hears once what the step waits for, if it cannot start at once.
	Pending func(api.Record)
	// Say reports that the manager is away.
	Say func(message string)

	// accepted says that a manager has had the step in its queue.
	accepted bool
}

// Start outlasts a manager's absence once the step has been accepted, since the wait may
// have taken hours. The key makes a repeated request find a step that has started meanwhile.
func (q *QueuedStart) Start(ctx context.Context, manager *client.Client, spec api.StepSpec) (api.Result, error) {
	spec.Key = cmp.Or(spec.Key, rand.Text())
	for told := false; ; told = true {
		result, err := manager.StartQueued(ctx, spec, q.hearPending)
		if api.CodeOf(err) != api.Unavailable || !q.accepted {
			return result, err
		}
		if !told {
			q.Say("still waiting, although " + err.Error())
		}
		if !Pause(ctx) {
			return result, ctx.Err()
		}
	}
}

func (q *QueuedStart) hearPending(record api.Record) {
	if !q.accepted {
		q.Pending(record)
	}
	q.accepted = true
}
