package private

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Remove removes directories that NewDirs has chosen. If ctx ends first, the removal goes on.
func Remove(ctx context.Context, dirs []string) error {
	if len(dirs) == 0 {
		return nil
	}
	h, err := startHelper()
	if err != nil {
		return err
	}
	return h.run(ctx, request{Remove: dirs}, nil)
}

// ListDirs returns the directories of all jobs, live or not, that are on the node.
func ListDirs() (dirs []string) {
	for _, parent := range onDisk {
		found, _ := filepath.Glob(filepath.Join(parent, dirPrefix+"*")) // The pattern is right.
		for _, dir := range found {
			if info, err := os.Lstat(dir); err == nil && isOurs(info) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// isOurs reports whether stepmgr has made a directory. Any user can create a file with a
// matching name.
func isOurs(info fs.FileInfo) bool {
	return info.Mode().Type() == fs.ModeDir && info.Mode().Perm() == 0o700 && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

func removeAll(dirs []string) (err error) {
	const lowPriority = 10
	_ = unix.Setpriority(unix.PRIO_PROCESS, 0, lowPriority) // It works at any priority.
	for _, dir := range dirs {
		if failure := removeTree(dir); failure != nil && !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("remove %s: %w", dir, failure))
		}
	}
	return err
}

const openDirectory = os.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// A remover empties a tree that a user has filled, and whose processes may still change it.
//
// It never descends into the tree. It renames each subdirectory that it finds into the top
// directory, which only root can enter, and opens it only there. So it follows no symbolic
// link, and handles any depth. It also enters no mount, because the kernel refuses to rename
// a mount point.
type remover struct {
	top int
	// The directories that were moved to the top are named by prefix and a number. lifted
	// counts them.
	prefix string
	lifted int
}

func removeTree(path string) error {
	top, err := os.OpenFile(path, openDirectory, 0)
	if err != nil {
		return err
	}
	defer top.Close()
	if info, err := top.Stat(); err != nil || !isOurs(info) {
		return errors.Join(err, errors.New("stepmgr has not made it"))
	}
	// An earlier removal may have been cut short, and have left any number of directories here.
	names, err := top.Readdirnames(0)
	if err != nil {
		return err
	}
	r := remover{top: int(top.Fd()), prefix: rand.Text()}
	_, err = r.takeAway(r.top, names)
	for next := 0; next < r.lifted; next++ {
		err = cmp.Or(err, r.removeLifted(r.prefix+strconv.Itoa(next)))
	}
	if err != nil {
		return err
	}
	return os.Remove(path)
}

func (r *remover) removeLifted(name string) error {
	// Some file systems skip entries while others are being removed, so it may take several passes.
	for {
		taken, failure := r.empty(name)
		if err := unix.Unlinkat(r.top, name, unix.AT_REMOVEDIR); err == nil || taken == 0 {
			return errors.Join(failure, err)
		}
	}
}

// empty makes one pass over a directory in the top.
func (r *remover) empty(name string) (taken int, err error) {
	const batch = 1024
	fd, err := unix.Openat(r.top, name, openDirectory, 0)
	if err != nil {
		return 0, err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	// Take the directory away from its owner. A process outside the job may have it open, and
	// could fill it as fast as it is emptied.
	_, _ = dir.Chown(os.Geteuid(), -1), dir.Chmod(0o700)
	for {
		names, _ := dir.Readdirnames(batch) // If an error hides an entry, the removal of the directory fails later.
		if len(names) == 0 {
			return taken, err
		}
		n, failure := r.takeAway(fd, names)
		taken, err = taken+n, cmp.Or(err, failure)
	}
}

// takeAway unlinks the named files of a directory, and moves its named subdirectories to the
// top. It goes on after an error.
func (r *remover) takeAway(dir int, names []string) (taken int, first error) {
	for _, name := range names {
		err := unix.Unlinkat(dir, name, 0)
		if errors.Is(err, unix.EISDIR) {
			if err = unix.Renameat(dir, name, r.top, r.prefix+strconv.Itoa(r.lifted)); err == nil {
				r.lifted++
			}
		}
		if err == nil {
			taken++
		} else if first == nil && !errors.Is(err, unix.ENOENT) {
			first = fmt.Errorf("%q in it: %w", name, err)
		}
	}
	return taken, first
}
