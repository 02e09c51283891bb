package attach

import (
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/exitnote"
)

// noteAfter delays the note. Most reports are answered at once, and then none is written.
const noteAfter = 200 * time.Millisecond

// unreported holds the tasks' statuses until a manager has them. If that takes a while, it
// writes them to a note, because this process may be gone when a manager returns.
type unreported struct {
	note exitnote.Note

	mu sync.Mutex
	// statuses are nil until the tasks have exited.
	statuses           []syscall.WaitStatus
	written, delivered bool
}

func (u *unreported) hold(statuses []syscall.WaitStatus) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.statuses = statuses
	time.AfterFunc(noteAfter, func() { _ = u.leaveNote() }) // If this fails, giveUp tries again and reports the error.
}

func (u *unreported) leaveNote() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.written || u.delivered || u.statuses == nil {
		return nil
	}
	err := u.note.Write(u.statuses)
	u.written = err == nil
	return err
}

// discard removes the note, once a manager has the statuses or no longer needs them.
func (u *unreported) discard() {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.delivered = true; u.written {
		u.note.Remove()
	}
}

// giveUp returns the error for a step whose tasks have exited while no manager answers.
func (u *unreported) giveUp(absence error) error {
	if u.statuses == nil {
		return fmt.Errorf("the command has exited, but its verdict is unknown, and the next manager will record it: %w", absence)
	}
	highest := 0
	for _, status := range u.statuses {
		if highest = max(highest, status.ExitStatus()); status.Signaled() {
			highest = max(highest, 128+int(status.Signal()))
		}
	}
	fate := "the next manager will record it"
	if err := u.leaveNote(); err != nil {
		fate = fmt.Sprintf("the status cannot be left for the next manager (%v)", err)
	}
	return fmt.Errorf("the command has exited with %d, but its verdict is unknown, and %s: %w", highest, fate, absence)
}
