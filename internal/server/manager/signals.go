package manager

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/internal/core/job"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/witness"
)

// A sentTerm is a SIGTERM that Signal has sent.
type sentTerm struct {
	at   time.Time
	pids []int
}

// signalSteps sends a signal once to each process of the steps. It skips a "stepmgr run" among
// them that would forward the signal to one of these steps, which would then get it twice.
func signalSteps(steps []*step, sig unix.Signal) (err error) {
	var relays []int
	for _, s := range steps {
		if client := s.view().Client; client != nil && slices.Contains(witness.Watched, sig) && witness.Of(client.PID).Inside != 0 {
			relays = append(relays, client.PID)
		}
	}
	// List the processes of all steps before signalling any, since the end of one step's
	// command can end the other steps.
	targets := map[*step][]int{}
	for _, s := range steps {
		// Once this step is empty, another step may have a payload with the same path.
		if s.view().Counted {
			continue
		}
		pids, failure := s.members().Procs()
		if err = errors.Join(err, failure); slices.Contains(witness.Watched, sig) {
			spared := slices.Concat(relays, s.witnessesAmong(pids))
			pids = slices.DeleteFunc(pids, func(pid int) bool { return slices.Contains(spared, pid) })
		}
		if targets[s] = pids; sig == unix.SIGTERM {
			s.lastTerm.Store(&sentTerm{time.Now(), pids})
		}
	}
	for _, s := range steps {
		err = errors.Join(err, s.signalListed(targets[s], sig))
	}
	return err
}

// signalListed signals those of the sorted pids that are still in the step.
func (s *step) signalListed(pids []int, signals ...unix.Signal) error {
	if len(pids) == 0 {
		return nil
	}
	return cgroup.SignalEach(func() ([]int, error) {
		still, err := s.members().Procs()
		return slices.DeleteFunc(still, func(pid int) bool { return !hasPID(pids, pid) }), err
	}, signals...)
}

func hasPID(sorted []int, pid int) bool {
	_, found := slices.BinarySearch(sorted, pid)
	return found
}

// witnessesAmong finds the witness processes of each "stepmgr run" that is inside the step. The
// manager must not signal them, because run uses them to find out which signals others have
// sent.
func (s *step) witnessesAmong(pids []int) (witnesses []int) {
	s.m.mu.Lock()
	steps := slices.Collect(maps.Values(s.runner.steps))
	s.m.mu.Unlock()
	for _, other := range steps {
		if client := other.view().Client; client != nil && hasPID(pids, client.PID) {
			witnesses = append(witnesses, witness.Children(client.PID)...)
		}
	}
	return witnesses
}

// spareSecondTerm returns the processes that must not get a SIGTERM when the step ends, because
// they have already had the SIGTERM that caused the end. It sends them only SIGCONT.
func (s *step) spareSecondTerm(pids []int) []int {
	if len(pids) == 0 {
		return nil
	}
	v, spared := s.view(), s.witnessesAmong(pids)
	if sent, ending := s.lastTerm.Load(), v.Record.Ending; sent != nil && ending != nil {
		byExit := ending.Cause == api.EndExit || ending.Cause == api.EndJobEnded
		if byExit && ending.At.Sub(sent.at) <= quantity.Duration(v.Record.Limits.GraceUSec) {
			spared = append(spared, sent.pids...)
		}
	}
	if v.Client != nil && !ranOutOfTime(v.Record.Ending) {
		switch toGroup, oneByOne := witness.Of(v.Client.PID).Seen(); {
		case toGroup.Has(unix.SIGTERM):
			spared = append(spared, reachedInGroupOf(v.Client.PID, v.Requester, pids)...)
		// "systemctl stop" also sends SIGTERM to a run inside the job, whose cancel can reach
		// the manager before the news of the stop.
		case oneByOne.Has(unix.SIGTERM) && s.systemdSendsTerm():
			spared = slices.Clone(pids)
		}
	}
	slices.Sort(spared)
	_ = s.signalListed(spared, unix.SIGCONT) // SIGKILL also ends a process that stays stopped.
	return spared
}

func ranOutOfTime(ending *api.Ending) bool {
	return ending != nil && (ending.Cause == api.EndTimeLimit || ending.Cause == api.EndJobTimeLimit)
}

// reachedInGroupOf returns those of pids that got a signal which sender sent to the process
// group of member. The kernel skips the processes of other users, such as a command under sudo.
func reachedInGroupOf(member int, sender uint32, pids []int) []int {
	group, err := unix.Getpgid(member)
	return slices.DeleteFunc(slices.Clone(pids), func(pid int) bool {
		if own, _ := unix.Getpgid(pid); err != nil || own != group {
			return true
		}
		identity, err := proc.ReadIdentity(pid)
		return err != nil || !identity.TakesSignalsFrom(sender)
	})
}

// signalTasks signals only the tasks themselves, since their children may not expect the
// signal.
func (s *step) signalTasks(a job.SignalTasks) {
	for _, task := range s.tasks {
		if err := task.Signal(unix.Signal(a.Signal)); err != nil {
			s.log().Warn("cannot warn a task of its time limit", "error", err)
		}
	}
}
