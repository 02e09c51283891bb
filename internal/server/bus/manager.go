package bus

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
	"github.com/stepmgr/stepmgr/internal/server/socket"
)

// A backend is what the bus asks of package manager: what the socket does, and a little more.
type backend interface {
	socket.Manager
	Mode() string
	Live(manager.Caller) []api.Record
	Holder(id string) api.Target
	StepOf(pid int) (string, error)
	Cancel(ctx context.Context, c manager.Caller, target api.Target, grace *time.Duration) (api.Target, error)

	Submit(manager.Caller, api.Submission) (api.Result, error)
	Amend(context.Context, manager.Caller, api.Target, api.Amendment) (api.Result, error)
	Requeue(context.Context, manager.Caller, api.Filter, api.Limits) (api.Requeued, error)
	Queue(context.Context) (api.Queue, error)
	PauseQueue(ctx context.Context, c manager.Caller, reason string) error
	ResumeQueue(context.Context, manager.Caller) error
	QueuePaused() bool
}
