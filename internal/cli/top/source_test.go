package top

import (
	"bufio"
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

// answering returns a client of a manager that gives one answer.
func answering(t *testing.T, answer string) *client.Client {
	t.Helper()
	dir, err := os.MkdirTemp("", "top") // A test's own directory can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) }) //nolint:errcheck // Removing a temporary directory is best effort.
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = bufio.NewReader(conn).ReadString('\n')
			_, _ = conn.Write([]byte(answer))
			conn.Close()
		}
	}()
	return &client.Client{Socket: listener.Addr().String()}
}

func TestTheQueuesAreAddedUpAndAnOlderManagerHasNone(t *testing.T) {
	r := Source{
		Steps: func(context.Context) ([]api.Record, error) { return []api.Record{step("7.main", 0, 1)}, nil },
		Managers: func() []*client.Client {
			return []*client.Client{
				answering(t, `{"done":true,"queue":{"pending":10000,"paused":{"reason":"disks"}}}`),
				answering(t, `{"done":true,"error":{"code":"InvalidArgument","message":"the request \"queue\" is unknown or incomplete"}}`),
				answering(t, `{"done":true,"queue":{"pending":2}}`),
			}
		},
	}.read(t.Context())
	if r.err != nil || len(r.records) != 1 || r.queue.Pending != 10002 || r.queue.Paused == nil {
		t.Errorf("have %+v", r)
	}
}
