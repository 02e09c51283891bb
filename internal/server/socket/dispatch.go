package socket

import (
	"context"
	"os"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// dispatch carries out a request and returns its last response. Earlier ones go to send.
func (s *Server) dispatch(ctx context.Context, c manager.Caller, r api.Request, send func(api.Response) error) (api.Response, error) {
	m := s.manager
	sendRecord := func(record api.Record) error { return send(api.Response{Record: &record}) }
	switch {
	case r.Op == api.OpCreateJob && r.Job != nil:
		return result(m.CreateJob(c, *r.Job))
	case r.Op == api.OpStart && r.Step != nil:
		return result(m.Start(c, *r.Step))
	case r.Op == api.OpEnclose && r.Enclosure != nil:
		return result(m.Enclose(c, *r.Enclosure))
	case r.Op == api.OpUpdate && r.Limits != nil:
		return result(m.Update(ctx, c, r.Target, *r.Limits, r.BestEffort))
	}
	switch r.Op {
	case api.OpStatus:
		return record(m.Status(ctx, c, r.Target))
	case api.OpAdopt:
		return record(m.Adopt(c, r.Target, r.PID))
	case api.OpWait, api.OpCancel, api.OpEnd:
		// The key goes first, so that a client that reconnects does not meet the next holder of the id.
		target, err := m.Identify(ctx, r.Target)
		if err == nil && r.Target.Key == "" {
			err = send(api.Response{Target: &target})
		}
		if err != nil {
			return api.Response{}, err
		} else if r.Op == api.OpWait {
			return record(m.Wait(ctx, c, target, sendRecord))
		}
		var grace *time.Duration
		if r.GraceUSec != nil {
			grace = new(quantity.Duration(r.GraceUSec))
		}
		if r.Op == api.OpCancel {
			return record(m.CancelAndWait(ctx, c, target, grace))
		} else if _, err := m.End(ctx, c, target, r.Statuses, grace); err != nil {
			return api.Response{}, err
		}
		return record(m.Wait(ctx, c, target, nil))
	case api.OpExited:
		return api.Response{}, m.Exited(c, r.Target.Key, r.Statuses)
	case api.OpSignal:
		return api.Response{}, m.Signal(ctx, c, r.Target, r.Signal)
	case api.OpSuspend:
		return api.Response{}, m.Suspend(ctx, c, r.Target)
	case api.OpResume:
		return api.Response{}, m.Resume(ctx, c, r.Target)
	case api.OpList:
		return api.Response{}, m.List(ctx, c, r.Filter, sendRecord)
	case api.OpNode:
		node, err := m.Node()
		return api.Response{Node: &node}, err
	case api.OpHistory:
		return api.Response{}, m.History(ctx, c, r.Filter, sendRecord)
	case api.OpEvents:
		return api.Response{}, streamEvents(ctx, m.Subscribe(c), r.Filter, send)
	case api.OpReload:
		if c.UID != uint32(os.Geteuid()) {
			return api.Response{}, api.Errorf(api.AccessDenied, "only the manager's own user may reload it")
		}
		return api.Response{}, s.reload()
	}
	return api.Response{}, api.Errorf(api.InvalidArgument, "the request %.40q is unknown or incomplete; if stepmgr was upgraded, restart its manager", r.Op)
}

func result(r api.Result, err error) (api.Response, error) {
	if err != nil {
		return api.Response{}, err
	}
	return api.Response{Result: &r}, nil
}

func record(r api.Record, err error) (api.Response, error) {
	if err != nil {
		return api.Response{}, err
	}
	return api.Response{Record: &r}, nil
}

func streamEvents(ctx context.Context, sub *manager.Subscription, filter api.Filter, send func(api.Response) error) error {
	defer sub.Close()
	// An empty response says that nothing will be missed from here on.
	err := send(api.Response{})
	for err == nil {
		var event api.Event
		if event, err = sub.Next(ctx); err == nil && filter.Matches(event.Record) {
			err = send(api.Response{Event: &event})
		}
	}
	return err
}
