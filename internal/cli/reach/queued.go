package reach

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

// A QueuedStart starts a step that waits in the queue for as long as its caller keeps
// waiting.
type QueuedStart struct {
	// Pending is called once with what the step waits for, if it cannot start at once.
	Pending func(api.Record)
	// Say reports that the manager is away.
	Say func(message string)

	// accepted says that a manager has had the step in its queue.
	accepted bool
}

// Start waits for the step to start. Once the step has been accepted, Start keeps retrying
// while the manager is away, since the wait may already have taken hours. The key makes a
// repeated request find a step that has started meanwhile.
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
