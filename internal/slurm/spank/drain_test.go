package spank

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
)

// fakeManager gives each connection the next response, and then repeats the last. With nil it stays silent.
func fakeManager(t *testing.T, responses ...*api.Response) *client.Client {
	manager := &client.Client{Socket: filepath.Join(t.TempDir(), "s")}
	if len(responses) == 0 {
		return manager
	}
	listener, err := net.Listen("unix", manager.Socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for i := 0; ; i++ {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			// The client sees any failure of these.
			if response := responses[min(i, len(responses)-1)]; response != nil {
				_ = json.NewEncoder(conn).Encode(response)
			}
			_, _ = io.Copy(io.Discard, conn)
			conn.Close()
		}
	}()
	return manager
}

// A fakeSite has the output of each command. One that it lacks fails.
type fakeSite struct {
	outputs map[string]string
	changes []string
}

func (s *fakeSite) run(_ context.Context, name string, args ...string) (string, error) {
	output, found := s.outputs[name]
	if !found {
		return "", errors.New(name + " has failed")
	} else if name == "scontrol" {
		s.changes = append(s.changes, strings.Join(args, " "))
	}
	return output, nil
}

func TestCheckManager(t *testing.T) {
	const drained, requeued = "update NodeName=n1 State=DRAIN Reason=" + drainReason, "requeue Incomplete 7"
	refusal := func(code api.Code) *api.Response { return &api.Response{Error: &api.Error{Code: code, Message: "no"}} }
	answer, silent := &api.Response{Done: true, Queue: &api.Queue{}}, []*api.Response{nil}
	for name, test := range map[string]struct {
		responses        []*api.Response
		command, output  string
		lacking          string
		want             []string
		comesUp, failing bool
	}{
		"running":             {responses: []*api.Response{answer}, comesUp: true},
		"refusing":            {responses: []*api.Response{refusal(api.TooMany)}, comesUp: true},
		"restarting":          {responses: []*api.Response{refusal(api.Unavailable), answer}, comesUp: true},
		"slow":                {responses: silent},
		"slow, systemd too":   {responses: silent, lacking: "systemctl"},
		"crashing":            {responses: silent, command: "systemctl", output: "activating", want: []string{drained, requeued}},
		"unable to start":     {responses: []*api.Response{refusal(api.Unavailable)}, want: []string{drained, requeued}},
		"stopped":             {want: []string{drained, requeued}},
		"drained already":     {command: "sinfo", output: "n1", want: []string{requeued}},
		"last task of array":  {command: "squeue", output: "8 7_1\n7 7_2", want: []string{drained, requeued + "_2"}},
		"heterogeneous":       {command: "squeue", output: "7 6+1", want: []string{drained, "requeue Incomplete 6"}},
		"cancelled meanwhile": {command: "squeue", want: []string{drained}},
		"no requeue":          {lacking: "squeue", want: []string{drained}},
		"no sinfo":            {lacking: "sinfo", failing: true},
		"no scontrol":         {lacking: "scontrol", failing: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := fakeSite{outputs: map[string]string{"systemctl": "active", "sinfo": "", "squeue": "7 7", "scontrol": ""}}
			site.outputs[test.command] = test.output
			delete(site.outputs, test.lacking)
			var reply strings.Builder
			c := Callback{Items: Items{ID: inspect.ID{Job: "7"}, Node: "n1"}, Manager: fakeManager(t, test.responses...), Timeout: time.Second, Reply: &reply}
			if test.comesUp {
				c.Timeout = time.Minute
			}
			err := c.checkManager(t.Context(), site.run)
			if !slices.Equal(site.changes, test.want) || strings.HasPrefix(reply.String(), "fail-prolog") != test.failing {
				t.Errorf("want %q, have %q, the reply %q and the error %v", test.want, site.changes, reply.String(), err)
			}
			if (test.comesUp && err != nil) || (test.failing && err == nil) {
				t.Errorf("the error is %v", err)
			}
		})
	}
}

func TestCommandsSayWhatFailed(t *testing.T) {
	dir := t.TempDir()
	if err := os.Symlink("/bin/sh", filepath.Join(dir, "scontrol")); err != nil {
		t.Fatal(err)
	}
	run := commandsIn([]string{t.TempDir(), dir})
	output, err := run(t.Context(), "scontrol", "-c", "echo out; echo denied >&2; exit 1")
	if output != "out" || err == nil || !strings.Contains(err.Error(), "denied") {
		t.Errorf("have %q, %v", output, err)
	}
	if _, err := run(t.Context(), "sinfo"); err == nil || !strings.Contains(err.Error(), dir) {
		t.Errorf("a missing command: %v", err)
	}
}
