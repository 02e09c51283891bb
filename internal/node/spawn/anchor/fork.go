package anchor

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// The errors of Fork for tasks that do not fit.
var (
	ErrNoPids   = errors.New("a limit on processes leaves no room for the tasks")
	ErrNoMemory = errors.New("there is no memory left for the tasks")
)

// Fork has the anchor fork its tasks, and returns the held tasks in order of rank. Call it
// after Stay, once the anchor is in the job's cgroups and their limits are set. The tasks'
// memory, with their arguments and environment, is charged to the anchor's current cgroup.
// After an error, call Discard.
func (a *Anchor) Fork(ctx context.Context) ([]*proc.Handle, error) {
	if !a.hasPlan() {
		return nil, nil
	}
	if a.Process.Exited() {
		return nil, errGone
	}
	restoreScores := offerToOOMKiller(a.Process.PID())
	pids, err := a.sendPlan(ctx)
	restoreScores(pids)
	var tasks []*proc.Handle
	if err == nil {
		tasks, err = a.pinTasks(pids)
	}
	switch {
	case err == nil:
		return tasks, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("fork the tasks: %w", ctx.Err())
	case errors.Is(err, unix.EAGAIN):
		return nil, ErrNoPids
	// Only SIGKILL can end an anchor or a held task. The OOM killer was told to prefer them,
	// so it is the likely sender.
	case errors.Is(err, unix.ENOMEM), errors.Is(err, errSilent), errors.Is(err, proc.ErrGone):
		return nil, ErrNoMemory
	}
	return nil, fmt.Errorf("fork the tasks: %w", err)
}

func (a *Anchor) sendPlan(ctx context.Context) ([]int32, error) {
	defer context.AfterFunc(ctx, func() { _ = a.control.SetDeadline(time.Now()) })()
	spec := a.spec
	a.spec = hold.Spec{}
	if spec.Detach != nil {
		spec.Detach = new(*spec.Detach)
		spec.Detach.ReapOnZero = spec.Detach.ReapOnZero || !proc.ZombiesShowTrueStatus()
	}
	address, err := a.answer()
	if err != nil {
		return nil, err
	}
	if _, err := a.control.Write(hold.EncodePlan(spec, uintptr(address))); err != nil {
		return nil, fmt.Errorf("%w: %w", errSilent, err)
	}
	if _, err := a.answer(); err != nil {
		return nil, err
	}
	pids := make([]int32, spec.Tasks)
	if err := binary.Read(a.control, binary.NativeEndian, pids); err != nil {
		return nil, fmt.Errorf("%w: %w", errSilent, err)
	}
	return pids, nil
}

func (a *Anchor) pinTasks(pids []int32) (tasks []*proc.Handle, err error) {
	for _, pid := range pids {
		task, stat, err := proc.Pin(int(pid))
		if err == nil {
			if tasks = append(tasks, task); stat.Exiting || stat.Parent != a.Process.PID() {
				err = proc.ErrGone
			}
		}
		if err != nil {
			for _, task := range tasks {
				task.Close()
			}
			return nil, err
		}
	}
	return tasks, nil
}

// offerToOOMKiller makes an anchor, and the tasks that it forks, the OOM killer's first
// choice. If they do not fit, they are then killed instead of a running step. The anchor
// also must not stay immune, because an immune process would retry its page fault for ever.
//
// restore gives the anchor its former score. The tasks get that score too, but never less
// than 0. The scores are only an aid, so errors are ignored.
func offerToOOMKiller(anchor int) (restore func(tasks []int32)) {
	// Keep the file open, so that the score can be restored even in a shortage of
	// descriptors.
	file, err := os.OpenFile(fmt.Sprintf("/proc/%d/oom_score_adj", anchor), os.O_RDWR, 0)
	if err != nil {
		return func([]int32) {}
	}
	text := make([]byte, 16)
	n, _ := file.Read(text)
	former, err := strconv.Atoi(strings.TrimSpace(string(text[:n])))
	if err != nil {
		return func([]int32) { file.Close() }
	}
	_, _ = file.WriteString(strconv.Itoa(proc.OOMFirst))
	return func(tasks []int32) {
		defer file.Close()
		// As long as the anchor lives, its tasks' pids cannot be reused.
		if _, err := file.WriteString(strconv.Itoa(former)); errors.Is(err, unix.ESRCH) {
			return
		}
		for _, pid := range tasks {
			_ = proc.SetOOMScoreAdj(int(pid), max(former, 0))
		}
	}
}
