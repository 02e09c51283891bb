package client

import (
	"cmp"
	"context"
	"crypto/rand"

	"github.com/stepmgr/stepmgr/api"
)

// Submit queues a job or an array, and returns once that is safely on disk. The id is
// the Job of the result's record.
func (c *Client) Submit(ctx context.Context, submission api.Submission) (api.Result, error) {
	submission.Step.Key = cmp.Or(submission.Step.Key, rand.Text())
	return c.result(ctx, api.Request{Op: api.OpSubmit, Submission: &submission})
}

// StartQueued is like Start, but waits in the queue until the step fits. The step leaves the
// queue if ctx ends first. If the step cannot start at once and onPending is not nil,
// onPending is called with a record that says what the step waits for.
func (c *Client) StartQueued(ctx context.Context, spec api.StepSpec, onPending func(api.Record)) (api.Result, error) {
	spec.Key, spec.Queue = cmp.Or(spec.Key, rand.Text()), true
	response, err := c.call(ctx, api.Request{Op: api.OpStart, Step: &spec}, passRecords(onPending), nil)
	if err != nil || response.Result == nil {
		return api.Result{}, cmp.Or(err, errIncomplete)
	}
	return *response.Result, nil
}

// Amend changes a pending job, or the pending jobs of an array. It applies either the whole
// change or none of it.
func (c *Client) Amend(ctx context.Context, target api.Target, change api.Amendment) (api.Result, error) {
	return c.result(ctx, api.Request{Op: api.OpAmend, Target: target, Amendment: &change})
}

// Hold keeps a pending job from starting.
func (c *Client) Hold(ctx context.Context, target api.Target) error {
	_, err := c.Amend(ctx, target, api.Amendment{Hold: new(true)})
	return err
}

// Release undoes Hold.
func (c *Client) Release(ctx context.Context, target api.Target) error {
	_, err := c.Amend(ctx, target, api.Amendment{Hold: new(false)})
	return err
}

// Requeue runs the submitted jobs that a filter selects again, with the given limits in
// place of their own. A job that still runs is cancelled first. Unless the filter names
// states or one single job, it selects only the jobs that ended without success. Requeue
// returns the ids of the jobs. The request is not sent again after a lost connection.
func (c *Client) Requeue(ctx context.Context, filter api.Filter, limits api.Limits) (api.Requeued, error) {
	response, err := c.call(ctx, api.Request{Op: api.OpRequeue, Filter: filter, Limits: &limits}, nil, never)
	if err != nil || response.Requeued == nil {
		return api.Requeued{}, cmp.Or(err, errIncomplete)
	}
	return *response.Requeued, nil
}

// Queue returns the state of the queue as a whole.
func (c *Client) Queue(ctx context.Context) (api.Queue, error) {
	response, err := c.call(ctx, api.Request{Op: api.OpQueue}, nil, nil)
	if err != nil || response.Queue == nil {
		return api.Queue{}, cmp.Or(err, errIncomplete)
	}
	return *response.Queue, nil
}

// PauseQueue keeps pending jobs from starting, also after a reboot. Users see the reason.
func (c *Client) PauseQueue(ctx context.Context, reason string) error {
	return c.do(ctx, api.Request{Op: api.OpPauseQueue, Reason: reason})
}

// ResumeQueue undoes PauseQueue.
func (c *Client) ResumeQueue(ctx context.Context) error {
	return c.do(ctx, api.Request{Op: api.OpResumeQueue})
}
