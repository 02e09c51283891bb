// Package exitnote saves the exit statuses of an attached step's tasks while no manager is
// running. Only the tasks' parent knows the statuses, and it may exit before a manager is
// back.
package exitnote

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"
)

// maxSize is large enough for the statuses of the most tasks that a step can have.
const maxSize = 64 << 10

// A Note is the path of one step's note.
type Note string

// For returns the note of the step that has the given key. Notes are kept in /dev/shm, the
// only place that every user may write to, that needs no disk, and that a reboot empties.
func For(key string) Note { return Note("/dev/shm/stepmgr-exit-" + key) }

// Write saves wait statuses, by rank. It never writes to a file that somebody else has put there.
func (n Note) Write(statuses []syscall.WaitStatus) error {
	text, err := json.Marshal(statuses)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(string(n), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

// Read returns the statuses if the note is a regular file that the given user owns, and
// otherwise nil. The checks are needed because any user can put anything at the note's
// path.
func (n Note) Read(writer uint32) (statuses []uint32) {
	file, err := os.OpenFile(string(n), os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	var stat syscall.Stat_t
	if syscall.Fstat(int(file.Fd()), &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFREG || stat.Uid != writer || stat.Nlink != 1 {
		return nil
	} else if json.NewDecoder(io.LimitReader(file, maxSize)).Decode(&statuses) != nil {
		return nil
	}
	return statuses
}

// Remove deletes the note. It ignores a failure, because a note is small and its key is never reused.
func (n Note) Remove() { _ = syscall.Unlink(string(n)) }
