package commands

import (
	"context"
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/node/output"
)

// rereadEvery is the polling interval. Polling catches the writes that inotify does not
// report, as on a network filesystem, and a file that does not exist yet.
const rereadEvery = time.Second

// A follower prints one attempt of a job after the other.
type follower struct {
	manager *client.Client
	printer *outputPrinter
	record  api.Record
}

// followOutput prints a job's output until its last attempt has ended.
func followOutput(ctx context.Context, manager *client.Client, record api.Record, printer *outputPrinter) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f := follower{manager, printer, record}
	// Follow a submitted job by its id, because a key names only one attempt. Follow any
	// other job by its key, because its id may be used again.
	target := api.Target{ID: printer.id}
	changed, written := make(chan struct{}, 1), make(chan struct{}, 1)
	if record.Submitted == nil {
		target.Key = record.Key
	} else {
		go notifyOfEvents(ctx, manager, record.Job, changed)
	}
	var final api.Record
	ended := make(chan error, 1)
	go func() {
		var err error
		for waiting := true; waiting; waiting = api.CodeOf(err) == api.Unavailable && reach.Pause(ctx) {
			final, err = manager.Wait(ctx, target, nil)
		}
		ended <- err
	}()
	if record.State == api.Pending {
		say(printer.id + " is pending; waiting for it to start")
		printer.tail = nil // All that it writes is new.
	}
	writes := output.NewWriteWatcher()
	defer writes.Close()
	for {
		var reread <-chan time.Time
		if f.hasRun() {
			reread = time.After(rereadEvery)
			for _, path := range []string{f.record.Output, f.record.ErrorOutput} {
				writes.Watch(path, written) // If the watch fails, the timer still causes a reread.
			}
			if err := printer.print(f.record, false); err != nil {
				return err
			}
		}
		select {
		case <-written:
		case <-reread:
		case <-changed:
			// If the manager is away, another event follows when it is back.
			if latest, err := manager.Status(ctx, target); err == nil {
				if err := f.advance(ctx, latest); err != nil {
					return err
				}
			}
		case err := <-ended:
			if err == nil {
				err = f.advance(ctx, final)
			}
			if err != nil {
				return err
			}
			return printer.print(f.record, true)
		}
	}
}

func (f *follower) hasRun() bool { return f.record.State != api.Pending && !f.record.NeverRan() }

// advance goes on to the latest record, after printing the rest of each attempt before it.
func (f *follower) advance(ctx context.Context, latest api.Record) error {
	for attempt := max(f.record.Attempt, 1); attempt < latest.Attempt; attempt++ {
		if attempt != f.record.Attempt || f.record.State == api.Pending {
			// This attempt started and ended between two checks.
			missed, err := findAttempt(ctx, f.manager, latest, attempt)
			if err != nil {
				return err
			}
			f.record = missed
		}
		if f.hasRun() {
			if err := f.printer.print(f.record, true); err != nil {
				warn(err.Error())
			}
		}
		say(fmt.Sprintf("attempt %d of %s has ended; attempt %d follows", attempt, f.printer.id, attempt+1))
	}
	f.record = latest
	return nil
}

// notifyOfEvents notifies changed whenever a job may have begun an attempt.
func notifyOfEvents(ctx context.Context, manager *client.Client, job string, changed chan struct{}) {
	for again := true; again; again = reach.Pause(ctx) {
		// Whatever the error, subscribing again makes up for what was missed.
		_ = manager.Events(ctx, api.Filter{Job: job}, func() { cgroup.Notify(changed) }, func(event api.Event) error {
			if event.Type == api.EventJobNew || event.Type == api.EventJobQueued {
				cgroup.Notify(changed)
			}
			return nil
		})
	}
}
