package manager

import (
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

// conclude makes the record of an empty step final. m.mu must be held.
func (s *step) conclude() {
	s.Phase = store.Finished
	record := &s.Record
	record.ExitCode, record.Signal = outcome(s.Statuses)
	record.State = verdict(*record)
	record.Ended = new(wallClock())
	record.Usage.WallUSec = quantity.USec(s.Clock.Elapsed(monotonic()))
}

// outcome picks the task with the highest exit status.
func outcome(statuses []uint32) (exitCode, signal *int) {
	highest := -1
	for _, raw := range statuses {
		switch status := unix.WaitStatus(raw); {
		case status.Signaled() && 128+int(status.Signal()) > highest:
			highest, exitCode, signal = 128+int(status.Signal()), nil, new(int(status.Signal()))
		case status.Exited() && status.ExitStatus() > highest:
			highest, exitCode, signal = status.ExitStatus(), new(status.ExitStatus()), nil
		}
	}
	return exitCode, signal
}

// verdict returns the first final state that applies.
func verdict(record api.Record) api.State {
	switch cause := record.Ending.Cause; {
	case record.OOM != nil && record.OOM.Kills > 0:
		return api.OutOfMemory
	case cause == api.EndTimeLimit || cause == api.EndJobTimeLimit:
		return api.Timeout
	case cause == api.EndJobEnded && record.Step == api.ExternStep:
		// It has no command to cut short, and lasting as long as its job is its purpose.
		return api.Completed
	case cause == api.EndAnchorLost || cause == api.EndReboot:
		return api.Lost
	case cause != api.EndExit:
		return api.Cancelled
	case record.ExitCode == nil && record.Signal == nil:
		return api.Lost
	case record.Signal != nil || *record.ExitCode != 0:
		return api.StateFailed
	}
	return api.Completed
}
