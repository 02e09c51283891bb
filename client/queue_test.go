package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// A script has the responses for one connection. With none, the client loses its manager.
// If the last is not Done, the connection stays open until the client leaves.
type script []api.Response

// scriptedManager serves a connection with each script, and passes on the requests as they were sent.
func scriptedManager(t *testing.T, scripts ...script) (*Client, <-chan string) {
	t.Helper()
	dir, err := os.MkdirTemp("", "client") // A test's own directory can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) }) //nolint:errcheck // Removing a temporary directory is best effort.
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	requests := make(chan string, len(scripts))
	go func() {
		for _, responses := range scripts {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			var request json.RawMessage
			_ = json.NewDecoder(conn).Decode(&request) // The test finds an empty request.
			requests <- string(request)
			for _, response := range responses {
				_ = json.NewEncoder(conn).Encode(response) // The client may have left.
			}
			if len(responses) > 0 && !responses[len(responses)-1].Done {
				_, _ = io.Copy(io.Discard, conn)
			}
			conn.Close()
		}
	}()
	return &Client{Socket: listener.Addr().String()}, requests
}

func pendingOnWire() *api.Record {
	return new(api.Record{Job: "42", State: api.Pending, Pending: &api.Wait{Reason: api.PendingHeld}}.ToWire())
}

func pendingResult() script {
	return script{{Done: true, Result: &api.Result{Record: *pendingOnWire()}}}
}

func TestTheQueuesRequests(t *testing.T) {
	ctx, target := t.Context(), api.Target{ID: "42"}
	for want, call := range map[string]func(*Client) error{
		`{"op":"amend","target":{"id":"42"},"amendment":{"hold":true}}`:  func(c *Client) error { return c.Hold(ctx, target) },
		`{"op":"amend","target":{"id":"42"},"amendment":{"hold":false}}`: func(c *Client) error { return c.Release(ctx, target) },
		`{"op":"amend","target":{"id":"42"},"amendment":{"priority":0}}`: func(c *Client) error {
			_, err := c.Amend(ctx, target, api.Amendment{Priority: new(0)})
			return err
		},
		`{"op":"pause-queue","reason":"new disks"}`: func(c *Client) error { return c.PauseQueue(ctx, "new disks") },
		`{"op":"resume-queue"}`:                     func(c *Client) error { return c.ResumeQueue(ctx) },
	} {
		c, requests := scriptedManager(t, pendingResult())
		if err, have := call(c), <-requests; err != nil || have != want {
			t.Errorf("want %s\nhave %s, %v", want, have, err)
		}
	}
}

func TestASubmissionIsRepeatedWithItsKey(t *testing.T) {
	c, requests := scriptedManager(t, nil, pendingResult(), pendingResult())
	for range 2 {
		if result, err := c.Submit(t.Context(), api.Submission{Array: "0-9"}); err != nil || result.Record.State != api.Pending {
			t.Fatalf("have %s, %v", result.Record.State, err)
		}
	}
	if lost, repeated, next := <-requests, <-requests, <-requests; repeated != lost || next == lost {
		t.Errorf("want the same key in the first two alone:\n%s\n%s\n%s", lost, repeated, next)
	}
}

func TestARequeueIsNeverRepeated(t *testing.T) {
	c, requests := scriptedManager(t, nil, script{{Done: true, Requeued: &api.Requeued{IDs: []string{"42_[3,7]"}, Count: 2}}})
	if _, err := c.Requeue(t.Context(), api.Filter{Job: "42"}, api.Limits{}); api.CodeOf(err) != api.Unavailable || len(requests) != 1 {
		t.Fatalf("after %d requests, have %v", len(requests), err)
	}
	if requeued, err := c.Requeue(t.Context(), api.Filter{Job: "42"}, api.Limits{}); err != nil || requeued.Count != 2 {
		t.Errorf("have %v, %v", requeued, err)
	}
}

func TestStartQueuedHearsWhatItWaitsFor(t *testing.T) {
	c, requests := scriptedManager(t, script{{Record: pendingOnWire()}, {Done: true, Result: &api.Result{Record: api.Record{State: api.Running}}}})
	var heard api.State
	result, err := c.StartQueued(t.Context(), api.StepSpec{}, func(r api.Record) { heard = r.State })
	if err != nil || heard != api.Pending || result.Record.State != api.Running {
		t.Errorf("it heard %q, and has %q, %v", heard, result.Record.State, err)
	}
	var request api.Request
	if err := json.Unmarshal([]byte(<-requests), &request); err != nil || request.Op != api.OpStart || !request.Step.Queue || request.Step.Key == "" {
		t.Errorf("it sent %+v, %v", request.Step, err)
	}
}

func TestStartQueuedLeavesWithItsContext(t *testing.T) {
	c, _ := scriptedManager(t, script{{Record: pendingOnWire()}}, script{{Done: true}})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := c.StartQueued(ctx, api.StepSpec{}, func(api.Record) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("have %v", err)
	}
	// The manager takes the next connection only once the first has been closed.
	if err := c.ResumeQueue(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestPendingJobsArriveAsPending(t *testing.T) {
	job := pendingOnWire()
	job.Steps = []api.Record{*job}
	c, _ := scriptedManager(t,
		script{{Done: true, Record: job}},
		script{{Record: &api.Record{State: api.Suspended}}, {Record: pendingOnWire()}, {Done: true}},
		script{{Event: &api.Event{Type: api.EventJobQueued, Record: *pendingOnWire()}}, {Done: true}})
	if r, err := c.Status(t.Context(), api.Target{ID: "42"}); err != nil || r.State != api.Pending || r.Steps[0].State != api.Pending {
		t.Errorf("the status is %+v, %v", r, err)
	}
	if list, err := c.List(t.Context(), api.Filter{}); err != nil || list[0].State != api.Suspended || list[1].State != api.Pending {
		t.Errorf("the list is %+v, %v", list, err)
	}
	var heard api.State
	if err := c.Events(t.Context(), api.Filter{}, nil, func(e api.Event) error { heard = e.Record.State; return nil }); err != nil || heard != api.Pending {
		t.Errorf("the event has %q, %v", heard, err)
	}
}

func TestQueuePassesOnTheAnswerOrTheRefusal(t *testing.T) {
	c, _ := scriptedManager(t,
		script{{Done: true, Queue: &api.Queue{Pending: 7}}},
		script{{Done: true, Error: &api.Error{Code: api.InvalidArgument}}},
		script{{Done: true}})
	if queue, err := c.Queue(t.Context()); err != nil || queue.Pending != 7 {
		t.Errorf("have %v, %v", queue, err)
	}
	if _, err := c.Queue(t.Context()); api.CodeOf(err) != api.InvalidArgument {
		t.Errorf("from a manager without a queue, have %v", err)
	}
	if _, err := c.Queue(t.Context()); !errors.Is(err, errIncomplete) {
		t.Errorf("from an empty answer, have %v", err)
	}
}
