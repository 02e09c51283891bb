// Package output names, bounds and reads the files that detached steps write to.
//
// Tasks write their files themselves, so nothing here stands between a task and
// its output. A Keeper runs in a helper process, because its disk may hang.
package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// No new file is created on a disk that has less than this left. A job often fails if it cannot
// write, and the history may need the remaining space.
const (
	minFreeBytes  = 8 << 20
	minFreeInodes = 256
)

// Bounds say how much output is kept.
type Bounds struct {
	StepBytes, UserBytes uint64
	// MaxAge counts from the step's end.
	MaxAge time.Duration
}

// A File is the kept output of a step.
type File struct {
	UID uint32
	Key string
	// Serial tells the starts of one key apart. The end of a failed start may be
	// reported after the next one has begun.
	Serial uint64
	// NeverRan is set when the file is ended, and says that the step's start has failed.
	NeverRan bool `json:",omitempty"`
}

// Path returns where the file is within a directory of kept output.
func (f File) Path(dir string) string { return filepath.Join(userDir(dir, f.UID), f.Key) }

func userDir(dir string, uid uint32) string {
	return filepath.Join(dir, strconv.FormatUint(uint64(uid), 10))
}

// A Keeper keeps a directory of kept output within its bounds. Each user has a goroutine, so
// that one user's flood of output delays nobody else. It is safe for concurrent use.
type Keeper struct {
	dir     string
	bounds  atomic.Pointer[Bounds]
	problem atomic.Pointer[error]
	writes  *WriteWatcher
	// begun is closed once all live files are known. Until then, no file is treated as
	// finished.
	begun, closed chan struct{}
	begin         sync.Once
	running       sync.WaitGroup

	mu    sync.Mutex
	users map[uint32]*user
}

// NewKeeper returns a Keeper, which bounds nothing until Begin.
func NewKeeper(dir string) *Keeper {
	k := &Keeper{dir: dir, writes: NewWriteWatcher(), begun: make(chan struct{}), closed: make(chan struct{}), users: map[uint32]*user{}}
	k.bounds.Store(&Bounds{})
	return k
}

// Close stops the Keeper, and leaves the files as they are.
func (k *Keeper) Close() {
	close(k.closed)
	k.running.Wait()
	k.writes.Close()
}

// SetBounds changes the bounds, also for the files that exist.
func (k *Keeper) SetBounds(bounds Bounds) {
	if *k.bounds.Swap(&bounds) == bounds {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, u := range k.users {
		u.wakeUp()
	}
}

// Begin tells the Keeper which files belong to live steps. It treats all others as finished.
// SetBounds must have been called.
func (k *Keeper) Begin(live []File) {
	for _, file := range live {
		k.user(file.UID).add(file)
	}
	k.begin.Do(func() {
		close(k.begun)
		k.running.Go(k.findUsers)
	})
}

// Begun reports whether Begin has been called.
func (k *Keeper) Begun() bool { return isClosed(k.begun) }

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func (k *Keeper) findUsers() {
	entries, err := os.ReadDir(k.dir)
	k.report(err)
	for _, entry := range entries {
		if uid, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil && entry.IsDir() {
			k.user(uint32(uid))
		}
	}
}

func (k *Keeper) user(uid uint32) *user {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.users[uid] == nil {
		k.users[uid] = newUser(k, userDir(k.dir, uid))
		k.running.Go(k.users[uid].run)
	}
	return k.users[uid]
}

// Create makes an empty file that only its owner can open. It may be repeated.
func (k *Keeper) Create(file File) error {
	if err := k.prepare(file.UID); err != nil {
		return err
	}
	// Mark the file as live first, so that the cleanup of an earlier start with the same key
	// cannot delete it.
	k.user(file.UID).add(file)
	created, err := os.OpenFile(file.Path(k.dir), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return err
	}
	defer created.Close()
	if int(file.UID) == os.Geteuid() {
		return nil
	}
	return created.Chown(int(file.UID), -1)
}

// End marks a file as finished, or removes it if its step never ran.
func (k *Keeper) End(file File) { k.user(file.UID).end(file) }

// Problem returns the latest failure to trim or delete a file, and then forgets it.
func (k *Keeper) Problem() error {
	if problem := k.problem.Swap(nil); problem != nil {
		return *problem
	}
	return nil
}

// report records an error for Problem. It ignores a missing file, since an administrator may
// delete any file.
func (k *Keeper) report(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		k.problem.Store(&err)
	}
}

// prepare makes a user's directory, and checks that a task could write there.
func (k *Keeper) prepare(uid uint32) error {
	parents := fs.FileMode(0o700)
	if os.Geteuid() == 0 {
		parents = 0o755
	}
	if err := os.MkdirAll(filepath.Dir(k.dir), parents); err != nil {
		return err
	}
	for _, dir := range []string{k.dir, userDir(k.dir, uid)} {
		if err := makeUnlistable(dir); err != nil {
			return err
		}
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(k.dir, &disk); err != nil {
		return &fs.PathError{Op: "statfs", Path: k.dir, Err: err}
	} else if free := freeBytes(disk); free < minFreeBytes {
		return fmt.Errorf("the disk of %s has only %s left; free some space", k.dir, quantity.FormatSize(uint64(free)))
	} else if disk.Files > 0 && disk.Ffree < minFreeInodes {
		return fmt.Errorf("the disk of %s has only %d inodes left; delete some files", k.dir, disk.Ffree)
	}
	if int(uid) == os.Geteuid() || uid == 0 {
		return nil
	}
	return checkReachable(k.dir)
}

// makeUnlistable makes a directory in which others can only open a file whose name they know.
func makeUnlistable(dir string) error {
	const mode = 0o711
	info, err := os.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(dir, mode); err == nil {
			info, err = os.Stat(dir)
		}
	}
	switch {
	case err != nil:
		return err
	case !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return fmt.Errorf("%s is not a directory of the manager's user; remove it", dir)
	case info.Mode().Perm() != mode:
		return os.Chmod(dir, mode)
	}
	return nil
}

// checkReachable fails if other users cannot pass through the directories above dir.
// Their tasks would then not run at all.
func checkReachable(dir string) error {
	target, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	for _, path := range []string{dir, target} {
		for path != "/" {
			path = filepath.Dir(path)
			if info, err := os.Stat(path); err != nil {
				return err
			} else if info.Mode()&0o001 == 0 {
				return fmt.Errorf("users may not enter %s; run \"chmod o+x %s\" as root", path, path)
			}
		}
	}
	return nil
}

// unlimited is more than any disk has, and still safe to add to.
const unlimited = 1 << 60

// freeBytes returns what is left for ordinary users. Some filesystems do not tell their size.
func freeBytes(disk unix.Statfs_t) int64 {
	if disk.Blocks == 0 {
		return unlimited
	}
	return int64(min(disk.Bavail*uint64(disk.Bsize), unlimited))
}
