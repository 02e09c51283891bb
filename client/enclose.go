package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// Enclose makes a step for processes that another program has forked, or adds them to that
// step if it is live. It returns once they are under the step's limits. If it fails, the
// processes must not be allowed to run. Only the job's creator and root may call it.
func (c *Client) Enclose(ctx context.Context, spec api.Enclosure) (api.Result, error) {
	spec.Key = cmp.Or(spec.Key, rand.Text())
	return c.result(ctx, api.Request{Op: api.OpEnclose, Enclosure: &spec})
}

// End reports that the tasks of an enclosed step have exited, or that a job without a
// command has done its work. Any remaining processes get the given grace, or the step's own
// if grace is nil. Without statuses, the step is recorded as lost. End returns the record
// once it is final or stuck.
func (c *Client) End(ctx context.Context, target api.Target, statuses []syscall.WaitStatus, grace *time.Duration) (api.Record, error) {
	return c.record(ctx, api.Request{Op: api.OpEnd, Target: target, Statuses: rawStatuses(statuses), GraceUSec: graceUSec(grace)}, nil)
}

func rawStatuses(statuses []syscall.WaitStatus) (raw []uint32) {
	for _, status := range statuses {
		raw = append(raw, uint32(status))
	}
	return raw
}

func graceUSec(grace *time.Duration) *uint64 {
	if grace == nil {
		return nil
	}
	return new(uint64(max(0, grace.Microseconds())))
}
