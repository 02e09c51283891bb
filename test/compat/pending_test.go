package compat

import (
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/server/manager"
	"github.com/stepmgr/stepmgr/internal/server/socket"
	"github.com/stepmgr/stepmgr/test/compat/released"
)

// A holdingManager has one pending job, which fails as soon as somebody waits for it.
// test/integration has the same test with a real manager.
type holdingManager struct{ socket.Manager }

func heldJob() api.Record {
	return api.Record{ID: "7.main", Job: "7", Step: api.MainStep, State: api.Pending, Pending: &api.Wait{Reason: api.PendingHeld}}
}

func (holdingManager) Settings() config.Config { return config.Config{} }
func (holdingManager) Counts() manager.Counts  { return manager.Counts{} }

func (holdingManager) VisitJob(_ context.Context, _ manager.Caller, _ api.Target, head, step func(api.Record) error) error {
	if err := head(heldJob()); err != nil {
		return err
	}
	return step(heldJob())
}

func (holdingManager) List(_ context.Context, _ manager.Caller, _ api.Filter, visit func(api.Record) error) error {
	return visit(heldJob())
}

func (holdingManager) Identify(_ context.Context, _ manager.Caller, target api.Target) (api.Target, error) {
	return target, nil
}

func (holdingManager) Wait(context.Context, manager.Caller, api.Target, func(api.Record) error) (api.Record, error) {
	return api.Record{State: api.StateFailed, ExitCode: new(4)}, nil
}

func (holdingManager) Subscribe(manager.Caller) endlessChanges { return endlessChanges{} }

type endlessChanges struct{}

func (endlessChanges) Close() {}

func (endlessChanges) Next(ctx context.Context) (api.Event, error) {
	return api.Event{Type: api.EventJobChanged, ID: "7", Record: heldJob()}, ctx.Err()
}

func TestTheReleasedGoClientTakesNoPendingJobForFinished(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "compat") // A test's own directory can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(dir)
	watcher, address := filepath.Join(dir, "watcher"), &net.UnixAddr{Name: filepath.Join(dir, "socket")}
	if err := released.BuildWith(t.Context(), "testdata/watcher/main.go", watcher); err != nil {
		t.Fatal(err)
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	socket.Serve(listener, holdingManager{}, nil, slog.New(slog.DiscardHandler))

	const want = "status final=false\nstep final=false\nlist final=false\nsubscribed\nJobChanged final=false\nwait failed 4\n"
	if have, err := exec.CommandContext(t.Context(), watcher, address.Name, "7").CombinedOutput(); err != nil || string(have) != want {
		t.Errorf("want\n%shave\n%s%v", want, have, err)
	}
}
