// Package top shows the live jobs and steps on a terminal.
//
// It repaints whole lines over x/term. The full-screen libraries build tables in
// package init, which every "stepmgr run" would wait for.
package top

import (
	"context"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/display"
)

// listTimeout is how long top waits for a manager before it marks the figures as not current.
const listTimeout = 5 * time.Second

// A reading is one answer of a Source.
type reading struct {
	at      time.Time
	records []api.Record
	queue   api.Queue
	users   map[uint32]string
	err     error
}

// Run shows what the source gives, every interval, until the user quits.
func Run(ctx context.Context, source Source, interval time.Duration) error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGWINCH, unix.SIGCONT, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	defer signal.Stop(signals)
	t, err := openTerminal(os.Stdin, os.Stdout)
	if err != nil {
		return err
	}
	defer t.leave()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	readings, keys := make(chan reading), make(chan key)
	go poll(ctx, source, interval, readings)
	go readKeys(ctx, os.Stdin, keys)

	v := view{colour: display.For(os.Stdout).Colour}
	var resume <-chan time.Time
	for {
		v.width, v.height = t.size()
		if err := t.paint(v.lines()); err != nil {
			return err
		}
		select {
		case r := <-readings:
			v.take(r)
		case k, open := <-keys:
			if !open || k == "q" || k == keyInterrupt {
				return nil
			} else if k == keySuspend {
				t.leave()
				// Without a shell to resume us, the kernel drops the signal and no SIGCONT follows.
				err, resume = unix.Kill(0, unix.SIGTSTP), time.After(time.Second)
			}
			v.press(k)
		case <-resume:
			err = t.enter()
		case received := <-signals:
			if received == unix.SIGCONT {
				err = t.enter()
			} else if received != unix.SIGWINCH {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// poll makes all the calls that can be slow, so that the keys still work while a manager does
// not answer.
func poll(ctx context.Context, source Source, interval time.Duration, readings chan<- reading) {
	var names display.Screen
	for {
		r := source.read(ctx)
		r.users = map[uint32]string{}
		for _, record := range r.records {
			r.users[record.UID] = names.User(record.UID)
		}
		select {
		case readings <- r:
		case <-ctx.Done():
			return
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}
