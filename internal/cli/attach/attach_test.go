package attach

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/spawn/witness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAwaitExitReapsOnlyToConfirmAZero(t *testing.T) {
	for _, reapOnZero := range []bool{false, true} {
		tasks, err := hold.Start(hold.Spec{Tasks: 3, Argv: []string{"sh", "-c", "case $STEPMGR_TASK_ID in 1) exit 3;; 2) kill -KILL $$;; esac"}})
		must(t, err)
		must(t, tasks.Release(nil))
		c := newChildren(tasks.PIDs)
		c.reapOnZero = reapOnZero
		if statuses, err := c.awaitExit(); !slices.Equal(statuses, []syscall.WaitStatus{0, 3 << 8, 9}) || err != nil {
			t.Errorf("have %#x, %v", statuses, err)
		}
		for rank, pid := range tasks.PIDs {
			if gone := syscall.Kill(pid, 0) != nil; gone != (reapOnZero && rank == 0) || gone != c.reaped[pid] {
				t.Errorf("with reapOnZero %v, task %d: gone is %v", reapOnZero, rank, gone)
			}
		}
		c.reapAll()
	}
}

func TestExitIsReportedUntilAManagerTakesIt(t *testing.T) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(t.TempDir(), "socket")})
	must(t, err)
	defer listener.Close()
	must(t, listener.SetDeadline(time.Now().Add(time.Minute)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		reportExit(ctx, &client.Client{Socket: listener.Addr().String()}, "key", []syscall.WaitStatus{0, 3 << 8})
		ended <- ctx.Err()
	}()
	for _, response := range []api.Response{{Error: &api.Error{Code: api.Unavailable}}, {Error: &api.Error{Code: api.TooMany}}, {Done: true}} {
		conn, err := listener.Accept()
		must(t, err)
		var request api.Request
		must(t, json.NewDecoder(conn).Decode(&request))
		if request.Op != api.OpExited || request.Target.Key != "key" || !slices.Equal(request.Statuses, []uint32{0, 3 << 8}) {
			t.Errorf("the request is %+v", request)
		}
		must(t, json.NewEncoder(conn).Encode(response))
		conn.Close()
	}
	must(t, <-ended)
}

func TestSignalsThatComeAfterTheVerdictAreTaken(t *testing.T) {
	r := relay{incoming: make(chan os.Signal, 2)}
	r.incoming <- syscall.SIGINT
	r.incoming <- syscall.SIGINT
	if waiting := r.takeWaiting(); waiting != witness.Only(syscall.SIGINT) || len(r.incoming) > 0 {
		t.Errorf("took %#x, and left %d", waiting, len(r.incoming))
	}
}
