package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// Enclose makes a step for processes that somebody else has forked, or adds
// more to it, and returns once they are under its limits. If it fails, they
// must not run. It is for the job's creator and root.
func (c *Client) Enclose(ctx context.Context, spec api.Enclosure) (api.Result, error) {
	spec.Key = cmp.Or(spec.Key, rand.Text())
	return c.result(ctx, api.Request{Op: api.OpEnclose, Enclosure: &spec})
}

// End reports that the tasks of an enclosed step have exited, or that the work of
// a job without a command is done. What is left in it gets the grace, or with
// nil the step's own. Without statuses the step is lost. End returns the record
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
