package socket

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

const (
	// queryCost is reserved from the user's budget before a query begins. It covers the
	// socket's buffer in the kernel and one record of usual size, so that an answer is not
	// refused halfway.
	queryCost = mostQueued + 96<<10
	// listCostPerStep covers the sorted list of live steps, which a query keeps in memory until
	// it has been answered.
	listCostPerStep = 64
)

// dispatch carries out a request and returns its last response. Earlier ones go to out.
func (s *Server) dispatch(ctx context.Context, c manager.Caller, r *api.Request, out *answer) (api.Response, error) {
	if err := checkFilter(r.Filter); err != nil {
		return api.Response{}, err
	}
	switch r.Op {
	case api.OpWait, api.OpCancel, api.OpEnd:
		return s.awaitEnd(ctx, c, r, out)
	case api.OpStatus, api.OpList, api.OpSummaries, api.OpHistory, api.OpNode:
		return s.query(ctx, c, r, out)
	case api.OpEvents:
		return api.Response{}, streamEvents(ctx, s.subscribe(c), r.Filter, out.send)
	}
	if r.Op == api.OpStart && r.Step != nil && r.Step.Queue {
		return result(s.manager.StartQueued(ctx, c, *r.Step, out.sendRecord))
	}
	return s.act(ctx, c, r)
}

func (s *Server) act(ctx context.Context, c manager.Caller, r *api.Request) (api.Response, error) {
	switch m := s.manager; {
	case r.Op == api.OpCreateJob && r.Job != nil:
		return result(m.CreateJob(c, *r.Job))
	case r.Op == api.OpStart && r.Step != nil:
		return result(m.Start(c, *r.Step))
	case r.Op == api.OpEnclose && r.Enclosure != nil:
		return result(m.Enclose(c, *r.Enclosure))
	case r.Op == api.OpUpdate && r.Limits != nil:
		return result(m.Update(ctx, c, r.Target, *r.Limits, r.BestEffort))
	case r.Op == api.OpSubmit && r.Submission != nil:
		return result(m.Submit(c, *r.Submission))
	case r.Op == api.OpAmend && r.Amendment != nil:
		return result(m.Amend(ctx, c, r.Target, *r.Amendment))
	case r.Op == api.OpRequeue && r.Limits != nil:
		done, err := m.Requeue(ctx, c, r.Filter, *r.Limits)
		return api.Response{Requeued: &done}, err
	case r.Op == api.OpQueue:
		state, err := m.Queue(ctx)
		return api.Response{Queue: &state}, err
	case r.Op == api.OpPauseQueue:
		return api.Response{}, m.PauseQueue(ctx, c, r.Reason)
	case r.Op == api.OpResumeQueue:
		return api.Response{}, m.ResumeQueue(ctx, c)
	case r.Op == api.OpAdopt:
		return record(m.Adopt(c, r.Target, r.PID))
	case r.Op == api.OpExited:
		return api.Response{}, m.Exited(c, r.Target.Key, r.Statuses)
	case r.Op == api.OpBeginCancel:
		_, err := m.Cancel(ctx, c, r.Target, graceOf(r))
		return api.Response{}, err
	case r.Op == api.OpSignal:
		return api.Response{}, m.Signal(ctx, c, r.Target, r.Signal)
	case r.Op == api.OpSuspend:
		return api.Response{}, m.Suspend(ctx, c, r.Target)
	case r.Op == api.OpResume:
		return api.Response{}, m.Resume(ctx, c, r.Target)
	case r.Op == api.OpReload && c.UID != uint32(os.Geteuid()):
		return api.Response{}, api.Errorf(api.AccessDenied, "only the manager's own user may reload it")
	case r.Op == api.OpReload:
		return api.Response{}, s.reload()
	}
	return api.Response{}, api.Errorf(api.InvalidArgument, "the request %.40q is unknown or incomplete; if stepmgr was upgraded, restart its manager", r.Op)
}

func (s *Server) awaitEnd(ctx context.Context, c manager.Caller, r *api.Request, out *answer) (api.Response, error) {
	// Send the key first, so that a client that reconnects does not get a later job with the
	// same id.
	target, err := s.manager.Identify(ctx, c, r.Target)
	if err == nil && r.Target.Key == "" {
		err = out.send(api.Response{Target: &target})
	}
	if err != nil {
		return api.Response{}, err
	}
	grace := graceOf(r)
	var last api.Record
	switch r.Op {
	case api.OpWait:
		last, err = s.manager.Wait(ctx, c, target, out.sendRecord)
	case api.OpCancel:
		last, err = s.manager.CancelAndWait(ctx, c, target, grace)
	default:
		if _, err = s.manager.End(ctx, c, target, r.Statuses, grace); err == nil {
			last, err = s.manager.Wait(ctx, c, target, nil)
		}
	}
	return api.Response{Record: &last}, err
}

// graceOf returns nil if the request leaves the step's own grace in force.
func graceOf(r *api.Request) *time.Duration {
	if r.GraceUSec == nil {
		return nil
	}
	return new(quantity.Duration(r.GraceUSec))
}

func (s *Server) query(ctx context.Context, c manager.Caller, r *api.Request, out *answer) (api.Response, error) {
	cost := queryCost
	ofJob := r.Op == api.OpStatus && !strings.Contains(r.Target.ID, ".")
	if ofJob || r.Op == api.OpList || r.Op == api.OpSummaries || r.Op == api.OpNode {
		cost += listCostPerStep * s.manager.Counts().Steps
	}
	if err := out.claim.Grow(cost); err != nil {
		return api.Response{}, err
	}
	out.reserved = queryCost
	defer func() {
		out.claim.Shrink(cost - queryCost + out.reserved)
		out.reserved = 0
	}()
	switch r.Op {
	case api.OpStatus:
		return api.Response{}, s.manager.VisitJob(ctx, c, r.Target, out.beginRecord, out.addStep)
	case api.OpList:
		return api.Response{}, s.manager.List(ctx, c, r.Filter, out.sendRecord)
	case api.OpSummaries:
		return api.Response{}, s.sendSummaries(ctx, c, r.Filter, out)
	case api.OpHistory:
		return api.Response{}, s.manager.History(ctx, c, r.Filter, out.sendRecord)
	}
	node, err := s.manager.Node(c)
	return api.Response{Node: &node}, err
}

func result(r api.Result, err error) (api.Response, error) { return api.Response{Result: &r}, err }
func record(r api.Record, err error) (api.Response, error) { return api.Response{Record: &r}, err }

func streamEvents(ctx context.Context, sub Subscription, filter api.Filter, send func(api.Response) error) error {
	defer sub.Close()
	// The first, empty response tells the client that it will miss no event from now on.
	err := send(api.Response{})
	for err == nil {
		var event api.Event
		if event, err = sub.Next(ctx); err == nil && filter.Matches(event.Record) {
			err = send(api.Response{Event: &event})
		}
	}
	return err
}
