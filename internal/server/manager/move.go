package manager

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// noSuchProcess returns the error for a process that is dead or cannot be read. If a read
// failed in a shortage, it returns that error instead.
func noSuchProcess(pid int, readErrors ...error) error {
	if at := slices.IndexFunc(readErrors, cgroup.Shortage); at >= 0 {
		return readErrors[at]
	}
	return api.Errorf(api.NoSuchProcess, "there is no live process %d; check the pid", pid)
}

func noRoomForPids(who string, limit uint64) error {
	return api.Errorf(api.TooMany, "%s has no room within its --pids %d; wait for some of its processes to end, or have it raised with \"stepmgr update\"", who, limit)
}

// pin returns a handle for a process that a caller wants moved into the job. It refuses a
// process that the caller may not move.
func (r *runner) pin(c Caller, pid int) (*proc.Handle, proc.Stat, error) {
	handle, stat, err := proc.Pin(pid)
	if err != nil {
		return nil, stat, noSuchProcess(pid, err)
	}
	identity, errIdentity := proc.ReadIdentity(pid)
	where, errWhere := locate(pid)
	refuse := func(reason string) error { return api.Errorf(api.AccessDenied, "process %d %s", pid, reason) }
	switch site := r.main.site(); {
	// The process is still alive after the reads above, which proves that its pid was not
	// reused during them.
	case errIdentity != nil || errWhere != nil || handle.Exited():
		err = noSuchProcess(pid, errIdentity, errWhere)
	case !c.Root() && !identity.OwnedBy(c.UID):
		err = refuse("is not yours; ask root to move it")
	case pid == 1 || stat.KernelThread:
		err = refuse("belongs to the system and cannot be part of a job")
	case pid == os.Getpid() || where.Anchor || stat.Parent == os.Getpid():
		err = refuse("is part of stepmgr and cannot be part of a step")
	case identity.Leader != pid:
		err = api.Errorf(api.InvalidArgument, "%d is a thread; name its process, %d", pid, identity.Leader)
	case site.Job != nil:
		err = r.mayTake(where, site.Job)
	default:
		err = where.mayEnter(site.Root)
	}
	if err != nil {
		handle.Close()
		return nil, stat, err
	}
	return handle, stat, nil
}

// pinHeld pins the tasks of an attached step, and their parent.
func (r *runner) pinHeld(c Caller, held []int) (tasks []*proc.Handle, client *proc.Handle, err error) {
	for _, pid := range held {
		task, stat, err := r.pin(c, pid)
		if tasks = append(tasks, task); err == nil && stat.Parent != c.PID {
			err = api.Errorf(api.InvalidArgument, "process %d is not a child of the caller; run stepmgr in its manager's PID namespace", pid)
		}
		if err != nil {
			closeAll(tasks)
			return nil, nil, err
		}
	}
	if client, err = pinClient(c); err != nil {
		closeAll(tasks)
		return nil, nil, err
	}
	return tasks, client, nil
}

func pinClient(c Caller) (*proc.Handle, error) {
	client, _, err := proc.Pin(c.PID)
	if err != nil {
		return nil, noSuchProcess(c.PID, err)
	}
	return client, nil
}

func readMasks(tasks []*proc.Handle) map[int]placement.Affinities {
	masks := map[int]placement.Affinities{}
	for _, task := range tasks {
		masks[task.PID()] = placement.ReadAffinities(task.PID())
	}
	return masks
}

// move moves processes into the payload. It serves starts, adoption and enclosure alike.
func (s *step) move(ctx context.Context, start *startRequest, a job.Move) error {
	if s.view().Phase != job.Moving {
		processes := openAll(a.Processes)
		defer closeAll(processes)
		return s.moveEach(ctx, processes, nil, a)
	}
	record := s.view().Record
	for _, task := range s.tasks {
		// If the anchor could not be made immune, the OOM killer must prefer the tasks to it.
		// Inside a Slurm job it must also prefer them to Slurm's own processes, which share the
		// job's limit, and whose death would fail Slurm's job.
		switch limited := record.Limits.MemoryBytes != nil; {
		case limited && (!s.anchorSpared || s.runner.inSlurm()):
			_ = proc.SetOOMScoreAdj(task.PID(), proc.OOMFirst)
		case proc.OOMImmune(task.PID()) && (limited || s.hasMemoryLimitAbove()):
			_ = proc.SetOOMScoreAdj(task.PID(), 0)
		}
	}
	defer failpoint.Reach("start-placed")
	return s.moveEach(start.ctx, s.tasks, s.heldMasks, a)
}

// add moves one process into the payload. With clearAffinity it clears the process's affinity
// mask. Otherwise it restores the mask, which some kernels reset on a move. masks are the masks
// to restore, or nil for the present ones.
func (s *step) add(ctx context.Context, pid int, masks placement.Affinities, clearAffinity bool) error {
	if clearAffinity {
		if err := s.runner.driver.Add(ctx, s.site(), pid); err != nil {
			return err
		}
		return placement.ClearAffinity(func() ([]int, error) { return []int{pid}, nil })
	}
	origin, err := migrate.Locate(pid)
	if err != nil {
		return err
	}
	if masks == nil {
		masks = placement.ReadAffinities(pid)
	}
	defer masks.Restore(pid, s.m.placer.Node.Group(origin).AllowedCPUs)
	return s.runner.driver.Add(ctx, s.site(), pid)
}

// moveEach moves the processes, and confirms that each has arrived, because the kernel accepts
// the pid of a dying process without moving it. It also checks --pids, which the kernel
// enforces only on a fork.
func (s *step) moveEach(ctx context.Context, processes []*proc.Handle, masks map[int]placement.Affinities, a job.Move) error {
	above := func(group *migrate.Group, most *uint64) bool { return *cmp.Or(group.Usage().Pids, most) > *most }
	for _, process := range processes {
		pid := process.PID()
		if process.Exited() {
			return noSuchProcess(pid)
		}
		err := s.add(ctx, pid, masks[pid], a.ClearAffinity)
		where, errWhere := locate(pid)
		stat, errStat := process.Stat()
		switch {
		case errWhere != nil || errStat != nil || stat.Exiting:
			return noSuchProcess(pid, errWhere, errStat)
		case err != nil:
			return fmt.Errorf("move process %d into the step: %w", pid, err)
		case !s.payload().Location().Contains(where.at):
			return fmt.Errorf("process %d did not arrive in the step; it is in %v", pid, where.at)
		case a.JobPids != nil && above(s.slice(), a.SlicePids):
			return noRoomForPids("job "+s.runner.id, *a.JobPids)
		case a.StepPids != nil && above(s.payload(), a.StepPids):
			return noRoomForPids(strings.TrimSuffix(s.view().Record.ID, "."+api.MainStep), *a.StepPids)
		}
	}
	// Watch the processes for escapes only now, when no error can move them back out.
	for _, process := range processes {
		s.m.followProcess(process, s)
	}
	return nil
}
