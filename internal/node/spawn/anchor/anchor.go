// Package anchor starts the inert process that holds a step's scope open.
//
// systemd deletes an empty scope's cgroups, counters included, so each scope has
// an anchor until its counters are read. The anchor of a detached step is also
// the tasks' parent. What runs inside it is in package hold.
package anchor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// launches bounds the orders that wait in the launcher's socket.
var launches = make(chan struct{}, 8)

var errSilent = errors.New("it did not answer")

// An Anchor is a newly started anchor. It exits by itself, and takes its held
// tasks along, if it is closed or the manager dies before Stay.
type Anchor struct {
	Process *proc.Handle
	Tasks   []*proc.Handle
	control *os.File
}

// Start starts an anchor with the tasks of spec, if any, held as its children.
func (l *Launcher) Start(ctx context.Context, spec hold.Spec) (*Anchor, error) {
	select {
	case launches <- struct{}{}:
		defer func() { <-launches }()
	case <-ctx.Done():
		return nil, fmt.Errorf("wait to start the anchor: %w", ctx.Err())
	}
	for again := true; ; again = false {
		control, helper, err := l.order()
		if err == nil {
			a := &Anchor{control: control}
			if err = a.handshake(ctx, spec); err == nil {
				return a, nil
			}
			a.discard()
		}
		if errors.Is(err, errSilent) {
			if l.dismiss(helper); again && ctx.Err() == nil {
				continue
			}
		}
		return nil, fmt.Errorf("start the anchor: %w", err)
	}
}

func (a *Anchor) handshake(ctx context.Context, spec hold.Spec) error {
	// An anchor that is already forked gets the time to say so, or nobody would reap it.
	defer context.AfterFunc(ctx, func() { _ = a.control.SetDeadline(time.Now().Add(time.Second)) })()
	pids := make([]int32, 1+spec.Tasks)
	_, err := a.control.Write(hold.EncodeSpec(spec))
	if err == nil {
		err = binary.Read(a.control, binary.NativeEndian, pids)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errSilent, err)
	}
	for _, pid := range pids {
		if pid <= 0 {
			return fmt.Errorf("fork: %w", unix.Errno(-pids[len(pids)-1]))
		}
		handle, _, err := proc.Pin(int(pid))
		if err != nil {
			return err
		}
		if a.Process == nil {
			a.Process = handle
		} else {
			a.Tasks = append(a.Tasks, handle)
		}
	}
	return nil
}

func (a *Anchor) discard() {
	a.control.Close()
	for _, task := range a.Tasks {
		task.Close()
	}
	if a.Process != nil {
		_ = Stop(context.Background(), a.Process) // It is not yet in any job, so it cannot hang.
		a.Process.Close()
	}
}

// Stay makes the anchor outlive the manager. Call it once its pid is saved.
func (a *Anchor) Stay() error {
	if _, err := a.control.Write([]byte{1}); err != nil {
		return fmt.Errorf("the anchor has gone: %w", err)
	}
	return nil
}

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

// Release lets an anchor's tasks run. It can be repeated, and by another manager.
func Release(anchor *proc.Handle) error {
	// O_PATH opens nothing yet, in case the pid has become somebody else's.
	link, err := unix.Open(fmt.Sprintf("/proc/%d/fd/%d", anchor.PID(), hold.GateFD), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("reach the anchor's gate: %w", err)
	}
	defer unix.Close(link)
	if anchor.Exited() {
		return errors.New("the anchor has gone")
	}
	gate, err := unix.Open("/proc/self/fd/"+strconv.Itoa(link), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the anchor's gate: %w", err)
	}
	defer unix.Close(gate)
	if _, err := unix.Write(gate, []byte{1}); err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("open the anchor's gate: %w", err)
	}
	return nil
}

// Stop ends an anchor and waits for it.
func Stop(ctx context.Context, anchor *proc.Handle) error {
	if err := anchor.Signal(unix.SIGKILL); err != nil {
		return err
	}
	if err := anchor.Wait(ctx); err != nil {
		return fmt.Errorf("wait for the anchor to exit: %w", err)
	}
	anchor.Reap()
	return nil
}

// Explain says why tasks did not run their command.
func Explain(failure hold.Failure, spec hold.Spec) string {
	errno := unix.Errno(failure.Errno)
	switch failure.Stage {
	case hold.StageIdentity:
		return fmt.Sprintf("cannot become user %d: %v", spec.Detach.UID, errno)
	case hold.StageDir:
		return fmt.Sprintf("cannot enter the directory %q: %v; start from one that the job's owner may enter", spec.Detach.Dir, errno)
	case hold.StageStdout:
		return fmt.Sprintf("cannot open the output file %q: %v; name one that the job's owner may write", spec.Detach.Stdout, errno)
	case hold.StageStderr:
		return fmt.Sprintf("cannot open the error file %q: %v; name one that the job's owner may write", spec.Detach.Stderr, errno)
	}
	if errno == unix.ENOENT {
		return fmt.Sprintf("%q: command not found; check its spelling and PATH", spec.Argv[0])
	}
	return fmt.Sprintf("cannot execute %q: %v", spec.Argv[0], errno)
}
