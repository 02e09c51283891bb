// Package exitnote keeps the exit statuses of an attached step for a manager that
// is away. Only the tasks' parent knows them, and it may exit before one is back.
package exitnote

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"syscall"
)

// maxSize has room for the most tasks that a step can have.
const maxSize = 64 << 10

// A Note is the path of one step's note.
type Note string

// For returns the note of the step with a key. /dev/shm is the one place that every
// user may write, that needs no disk, and that a reboot empties.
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

// Read returns the statuses if the note is a plain file that the given user wrote,
// and otherwise nil. Any user can put anything at its path.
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

// Remove deletes the note. One that stays is small, and its key is never used again.
func (n Note) Remove() { _ = syscall.Unlink(string(n)) }
