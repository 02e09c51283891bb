package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A qemu is one run of the emulator, from power-on to reboot or power-off.
type qemu struct {
	process *os.Process
	monitor *monitor
	// cable carries the frames of a linked guest's second network card.
	cable  *os.File
	exited chan struct{}
}

var errExited = errors.New("QEMU exited")

func startQEMU(p platform, disk *os.File, console io.Writer, args []string) (*qemu, error) {
	ours, theirs, err := socketPair("monitor")
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cable, jack, err := socketPair("link")
	if err != nil {
		ours.Close()
		return nil, err
	}
	defer jack.Close()

	cmd := exec.Command(p.program, slices.Concat(p.hardware(), args)...)
	cmd.Stdout, cmd.Stderr = console, console
	cmd.ExtraFiles = []*os.File{disk, theirs, jack}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig follows the parent thread, so keep that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		defer ours.Close()
		defer cable.Close()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the state below says more than the error
			fmt.Fprintf(console, "\n[QEMU ended: %v]\n", cmd.ProcessState)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &qemu{process: cmd.Process, monitor: newMonitor(ours), cable: cable, exited: exited}, nil
}

func socketPair(name string) (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("create %s socket: %w", name, err)
	}
	return os.NewFile(uintptr(pair[0]), name), os.NewFile(uintptr(pair[1]), name), nil
}

// whileRunning returns a context that also ends when QEMU does.
func (q *qemu) whileRunning(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		select {
		case <-q.exited:
			cancel(errExited)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (q *qemu) wait(ctx context.Context) error {
	select {
	case <-q.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for QEMU to exit: %w", context.Cause(ctx))
	}
}

// quit cuts the guest's power. Unlike kill, it leaves the disk file whole.
func (q *qemu) quit(ctx context.Context) error {
	if err := q.process.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return q.wait(ctx)
}

func (q *qemu) kill() {
	_ = q.process.Kill() // fails only if it has exited already
	<-q.exited
}
