package socket

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// A Manager is what the server asks of package manager, apart from events.
// A visitor blocks for as long as its client does not read.
type Manager interface {
	Settings() config.Config
	Counts() manager.Counts
	Node(manager.Caller) (api.Node, error)

	CreateJob(manager.Caller, api.JobSpec) (api.Result, error)
	Start(manager.Caller, api.StepSpec) (api.Result, error)
	Enclose(manager.Caller, api.Enclosure) (api.Result, error)
	Adopt(c manager.Caller, target api.Target, pid int) (api.Record, error)

	Submit(manager.Caller, api.Submission) (api.Result, error)
	StartQueued(ctx context.Context, c manager.Caller, spec api.StepSpec, onPending func(api.Record) error) (api.Result, error)
	Amend(context.Context, manager.Caller, api.Target, api.Amendment) (api.Result, error)
	Requeue(context.Context, manager.Caller, api.Filter, api.Limits) (api.Requeued, error)
	Queue(context.Context) (api.Queue, error)
	PauseQueue(ctx context.Context, c manager.Caller, reason string) error
	ResumeQueue(context.Context, manager.Caller) error

	Update(ctx context.Context, c manager.Caller, target api.Target, limits api.Limits, bestEffort bool) (api.Result, error)
	Signal(ctx context.Context, c manager.Caller, target api.Target, signal int) error
	Suspend(context.Context, manager.Caller, api.Target) error
	Resume(context.Context, manager.Caller, api.Target) error
	Cancel(ctx context.Context, c manager.Caller, target api.Target, grace *time.Duration) (api.Target, error)
	CancelAndWait(ctx context.Context, c manager.Caller, target api.Target, grace *time.Duration) (api.Record, error)
	End(ctx context.Context, c manager.Caller, target api.Target, statuses []uint32, grace *time.Duration) (api.Target, error)
	Exited(c manager.Caller, key string, statuses []uint32) error

	Identify(context.Context, manager.Caller, api.Target) (api.Target, error)
	Wait(ctx context.Context, c manager.Caller, target api.Target, progress func(api.Record) error) (api.Record, error)
	VisitJob(ctx context.Context, c manager.Caller, target api.Target, head, step func(api.Record) error) error
	List(ctx context.Context, c manager.Caller, filter api.Filter, visit func(api.Record) error) error
	Summaries(ctx context.Context, c manager.Caller, filter api.Filter, visit func(api.Summary) error) error
	History(ctx context.Context, c manager.Caller, filter api.Filter, visit func(api.Record) error) error
}

// A Subscription receives a manager's events in order.
type Subscription interface {
	Next(context.Context) (api.Event, error)
	Close()
}

// A Publisher is a Manager with events, whatever type its subscriptions have.
type Publisher[S Subscription] interface {
	Manager
	Subscribe(manager.Caller) S
}
