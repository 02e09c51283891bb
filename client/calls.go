package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

var errIncomplete = errors.New("the manager's answer is incomplete")

func never() bool { return false }

func (c *Client) do(ctx context.Context, request api.Request) error {
	_, err := c.call(ctx, request, nil, nil)
	return err
}

func (c *Client) result(ctx context.Context, request api.Request) (api.Result, error) {
	response, err := c.call(ctx, request, nil, nil)
	if err != nil || response.Result == nil {
		return api.Result{}, cmp.Or(err, errIncomplete)
	}
	return *response.Result, nil
}

func (c *Client) record(ctx context.Context, request api.Request, progress func(api.Response) error) (api.Record, error) {
	response, err := c.call(ctx, request, progress, nil)
	if err != nil || response.Record == nil {
		return api.Record{}, cmp.Or(err, errIncomplete)
	}
	return *response.Record, nil
}

// CreateJob makes a job without a command. It lives until End or Cancel, or its time limit.
func (c *Client) CreateJob(ctx context.Context, spec api.JobSpec) (api.Result, error) {
	spec.Key = cmp.Or(spec.Key, rand.Text())
	return c.result(ctx, api.Request{Op: api.OpCreateJob, Job: &spec})
}

// Start runs a command as a step, and returns once the step's limits are in force.
func (c *Client) Start(ctx context.Context, spec api.StepSpec) (api.Result, error) {
	spec.Key = cmp.Or(spec.Key, rand.Text())
	return c.result(ctx, api.Request{Op: api.OpStart, Step: &spec})
}

// ReportExit tells the manager how the held tasks of a step exited, by rank.
// Their parent should not reap them before the step is final.
func (c *Client) ReportExit(ctx context.Context, key string, statuses []syscall.WaitStatus) error {
	return c.do(ctx, api.Request{Op: api.OpExited, Target: api.Target{Key: key}, Statuses: rawStatuses(statuses)})
}

// Status returns the record of a step or job, live or finished.
func (c *Client) Status(ctx context.Context, target api.Target) (api.Record, error) {
	return c.record(ctx, api.Request{Op: api.OpStatus, Target: target}, nil)
}

// Wait returns a target's record once it is final or stuck. If onOOM is not nil, it is
// called for OOM kills while the step still runs, perhaps more than once for the same kill.
// For a submitted job, Wait returns the record of the last attempt. For an array, it returns
// that of the whole array.
func (c *Client) Wait(ctx context.Context, target api.Target, onOOM func(api.Record)) (api.Record, error) {
	return c.record(ctx, api.Request{Op: api.OpWait, Target: target}, passRecords(onOOM))
}

// passRecords returns a callback that passes the record of each response to hear, unless
// hear is nil.
func passRecords(hear func(api.Record)) func(api.Response) error {
	return func(response api.Response) error {
		if hear != nil && response.Record != nil {
			hear(*response.Record)
		}
		return nil
	}
}

// Cancel ends a step or job, and returns its record once it has finished. A nil grace means
// the step's own grace. If processes survive SIGKILL, the error's code is api.StepStuck.
func (c *Client) Cancel(ctx context.Context, target api.Target, grace *time.Duration) (api.Record, error) {
	return c.record(ctx, api.Request{Op: api.OpCancel, Target: target, GraceUSec: graceUSec(grace)}, nil)
}

// BeginCancel is Cancel without the wait. It returns once the end has begun.
func (c *Client) BeginCancel(ctx context.Context, target api.Target, grace *time.Duration) error {
	return c.do(ctx, api.Request{Op: api.OpBeginCancel, Target: target, GraceUSec: graceUSec(grace)})
}

// Signal sends a signal to every process of a step or job. The request is not sent again
// after a lost connection, because the signal might arrive twice.
func (c *Client) Signal(ctx context.Context, target api.Target, signal syscall.Signal) error {
	_, err := c.call(ctx, api.Request{Op: api.OpSignal, Target: target, Signal: int(signal)}, nil, never)
	return err
}

// Suspend freezes a step or job and stops its clock, or fails and changes nothing.
func (c *Client) Suspend(ctx context.Context, target api.Target) error {
	return c.do(ctx, api.Request{Op: api.OpSuspend, Target: target})
}

// Resume undoes Suspend.
func (c *Client) Resume(ctx context.Context, target api.Target) error {
	return c.do(ctx, api.Request{Op: api.OpResume, Target: target})
}

// Update changes the given limits of a live step or job. It applies either all of them or
// none. With bestEffort, it leaves out those that cannot be enforced.
func (c *Client) Update(ctx context.Context, target api.Target, limits api.Limits, bestEffort bool) (api.Result, error) {
	return c.result(ctx, api.Request{Op: api.OpUpdate, Target: target, Limits: &limits, BestEffort: bestEffort})
}

// Adopt moves a running process into a step, or into a job's extern step, and
// returns the step that it is in.
func (c *Client) Adopt(ctx context.Context, target api.Target, pid int) (api.Record, error) {
	return c.record(ctx, api.Request{Op: api.OpAdopt, Target: target, PID: pid}, nil)
}

// List returns the live steps that a filter selects, in order of start, and then the
// pending jobs. One record can stand for many pending jobs of an array.
func (c *Client) List(ctx context.Context, filter api.Filter) ([]api.Record, error) {
	var records []api.Record
	_, err := c.call(ctx, api.Request{Op: api.OpList, Filter: filter}, func(response api.Response) error {
		if response.Record != nil {
			records = append(records, *response.Record)
		}
		return nil
	}, func() bool {
		records = nil
		return true
	})
	return records, err
}

// Node returns what the node has to give, what is free, and who holds the rest.
func (c *Client) Node(ctx context.Context) (api.Node, error) {
	response, err := c.call(ctx, api.Request{Op: api.OpNode}, nil, nil)
	if err != nil || response.Node == nil {
		return api.Node{}, cmp.Or(err, errIncomplete)
	}
	return *response.Node, nil
}

// History visits the finished steps that a filter selects, the latest first,
// until visit returns an error.
func (c *Client) History(ctx context.Context, filter api.Filter, visit func(api.Record) error) error {
	untouched := true
	_, err := c.call(ctx, api.Request{Op: api.OpHistory, Filter: filter}, func(response api.Response) error {
		if response.Record == nil {
			return nil
		}
		untouched = false
		return visit(*response.Record)
	}, func() bool { return untouched })
	return err
}

// Events visits the events of the steps that a filter selects, until ctx ends or visit
// returns an error. If subscribed is not nil, it is called once the subscription is active,
// after which no event is missed. If events are lost, because the manager restarts or the
// caller reads too slowly, Events returns an error.
func (c *Client) Events(ctx context.Context, filter api.Filter, subscribed func(), visit func(api.Event) error) error {
	untouched := true
	_, err := c.call(ctx, api.Request{Op: api.OpEvents, Filter: filter}, func(response api.Response) error {
		if untouched && subscribed != nil {
			subscribed()
		}
		if untouched = false; response.Event == nil {
			return nil
		}
		return visit(*response.Event)
	}, func() bool { return untouched })
	return err
}

// Reload has the manager read its configuration again. If that fails, the old
// settings stay in force.
func (c *Client) Reload(ctx context.Context) error { return c.do(ctx, api.Request{Op: api.OpReload}) }
