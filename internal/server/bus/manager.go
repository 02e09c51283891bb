package bus

import (
	"context"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
	"github.com/stepmgr/stepmgr/internal/server/socket"
)

// A backend is the part of package manager that the bus uses: the methods that the socket
// uses, and a few more.
type backend interface {
	socket.Manager
	Mode() string
	Live(manager.Caller) []api.Record
	Holder(id string) api.Target
	StepOf(pid int) (string, error)
	Cancel(ctx context.Context, c manager.Caller, target api.Target, grace *time.Duration) (api.Target, error)
	QueuePaused() bool
}
