package top

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

// A Source is where the figures come from.
type Source struct {
	// Steps returns the selected steps with their usage. It leaves out pending
	// jobs, which have none and can be very many.
	Steps func(context.Context) ([]api.Record, error)
	// Managers returns the managers whose queues are summed up.
	Managers func() []*client.Client
}

// queue returns the managers' queues as one.
func (s Source) queue(ctx context.Context) (all api.Queue, err error) {
	for _, manager := range s.Managers() {
		one, err := manager.Queue(ctx)
		if api.CodeOf(err) == api.InvalidArgument {
			continue // The manager is older than the queue.
		} else if err != nil {
			return api.Queue{}, err
		}
		all.Pending += one.Pending
		all.Paused, all.Problem = cmp.Or(all.Paused, one.Paused), cmp.Or(all.Problem, one.Problem)
	}
	return all, nil
}

func (s Source) read(ctx context.Context) (r reading) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	r.records, r.err = s.Steps(ctx)
	if r.at = time.Now(); r.err == nil {
		r.queue, r.err = s.queue(ctx)
	}
	if errors.Is(r.err, context.DeadlineExceeded) {
		r.err = errors.New("the manager does not answer")
	}
	return r
}
