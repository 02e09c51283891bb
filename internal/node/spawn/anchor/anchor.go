// Package anchor starts the inert process that holds a step's scope open.
//
// systemd deletes an empty scope's cgroups, counters included, so each scope has
// an anchor until its counters are read. The anchor of a detached step is also
// the tasks' parent, and keeps their exit statuses. What runs inside it is in
// package hold.
package anchor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// launches bounds the number of requests that wait in the launcher's socket.
var launches = make(chan struct{}, 8)

var errSilent = errors.New("it did not answer")

// An Anchor is a newly started anchor. It exits by itself if it is closed, or the
// manager dies, before Stay.
type Anchor struct {
	Process *proc.Handle
	// spec is kept until Fork.
	spec    hold.Spec
	control *os.File
}

// Start starts an anchor. If spec has tasks, it has a Detach too, and Fork forks them.
func (l *Launcher) Start(ctx context.Context, spec hold.Spec) (*Anchor, error) {
	select {
	case launches <- struct{}{}:
		defer func() { <-launches }()
	case <-ctx.Done():
		return nil, fmt.Errorf("wait to start the anchor: %w", ctx.Err())
	}
	if spec.Detach != nil && (spec.Detach.Attributes != l.attributes || spec.Detach.Input != 0) {
		// Some attributes cannot be undone, so this anchor gets a launcher of its own.
		l = &Launcher{attributes: spec.Detach.Attributes, input: spec.Detach.Input}
		defer func() { l.dismiss(l.helper) }()
	}
	for again := true; ; again = false {
		control, helper, err := l.order()
		if err == nil {
			a := &Anchor{spec: spec, control: control}
			if err = a.handshake(ctx); err == nil {
				return a, nil
			}
			a.Close()
		}
		if errors.Is(err, errSilent) {
			if l.dismiss(helper); again && ctx.Err() == nil {
				continue
			}
		}
		return nil, fmt.Errorf("start the anchor: %w", err)
	}
}

func (a *Anchor) handshake(ctx context.Context) error {
	// If the anchor has already been forked, allow it a second to send its pid. Otherwise
	// nobody would reap it.
	defer context.AfterFunc(ctx, func() { _ = a.control.SetDeadline(time.Now().Add(time.Second)) })()
	pid, err := a.answer()
	if errors.Is(err, errSilent) {
		return err
	} else if err != nil {
		return fmt.Errorf("fork: %w", err)
	}
	if a.Process, _, err = proc.Pin(int(pid)); err != nil {
		killChild(int(pid))
	}
	return err
}

// answer reads the anchor's next answer. The error is errSilent, or the anchor's errno.
func (a *Anchor) answer() (int64, error) {
	var answer int64
	if err := binary.Read(a.control, binary.NativeEndian, &answer); err != nil {
		return 0, fmt.Errorf("%w: %w", errSilent, err)
	} else if answer < 0 {
		return 0, unix.Errno(-answer)
	}
	return answer, nil
}

// Stay makes the anchor outlive the manager. Call it once the anchor's pid is saved. Fork
// will make the anchor enter the namespaces at these paths, which need not exist yet.
func (a *Anchor) Stay(namespaces ...string) error {
	var planSize uint64
	if a.spec.Namespaces = namespaces; a.hasPlan() {
		planSize = uint64(len(hold.EncodePlan(a.spec, 0)))
	}
	if err := binary.Write(a.control, binary.NativeEndian, planSize); err != nil {
		return fmt.Errorf("the anchor has gone: %w", err)
	}
	return nil
}

func (a *Anchor) hasPlan() bool { return a.spec.Tasks > 0 || len(a.spec.Namespaces) > 0 }

// Failure waits until every released task has executed the command or given up,
// and returns the first failure.
func (a *Anchor) Failure(ctx context.Context) (hold.Failure, bool) {
	defer context.AfterFunc(ctx, func() { a.control.Close() })()
	var report [hold.FailureSize]byte
	_, err := io.ReadFull(a.control, report[:])
	return hold.ParseFailure(report), err == nil
}

// Close drops the connection to the anchor.
func (a *Anchor) Close() { a.control.Close() }
