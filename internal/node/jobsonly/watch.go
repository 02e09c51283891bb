package jobsonly

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// maxLinks is how many symbolic links the kernel follows in one path.
const maxLinks = 40

// deviceDirectories lists where the devices of jobs_only entries can appear. Some may not exist yet.
func deviceDirectories(entries []gres.Entry) (dirs []string) {
	for _, e := range entries {
		if !e.JobsOnly {
			continue
		} else if e.Detect {
			dirs = append(dirs, "/dev", "/dev/dri")
		}
		for _, file := range slices.Concat(e.Files, e.MultipleFiles) {
			// A link can be there before the node that it points to.
			for range maxLinks {
				dirs = append(dirs, filepath.Dir(file))
				target, err := os.Readlink(file)
				if err != nil {
					break
				} else if !filepath.IsAbs(target) {
					dir, _ := filepath.EvalSymlinks(filepath.Dir(file)) // It has just been read.
					target = filepath.Join(dir, target)
				}
				file = target
			}
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// A creationWatch reports new files in directories. It does without fsnotify, which always
// asks for writes too, so that each write to /dev/null on the node would wake the manager.
type creationWatch struct {
	fd     int
	events *os.File
}

// newCreationWatch calls created, in a goroutine of its own, after one or more files have appeared.
func newCreationWatch(created func()) (*creationWatch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("start inotify: %w", err)
	}
	w := &creationWatch{fd: fd, events: os.NewFile(uintptr(fd), "inotify")}
	go func() {
		// Every event means the same, also the one for an overflow, so none is decoded.
		for buffer := make([]byte, 16<<10); ; created() {
			if _, err := w.events.Read(buffer); err != nil {
				return
			}
		}
	}()
	return w, nil
}

// add watches each directory, or the nearest one above it that exists. Call it again
// after each event, since that may have been the creation of a directory.
func (w *creationWatch) add(dirs []string) (err error) {
	for _, dir := range dirs {
		err = errors.Join(err, w.addNearest(dir))
	}
	return err
}

func (w *creationWatch) addNearest(dir string) error {
	err := w.addOne(dir)
	if isMissing(err) && dir != "/" {
		if err := w.addNearest(filepath.Dir(dir)); err != nil {
			return err
		}
		// It may have been made just before its parent was watched.
		err = w.addOne(dir)
	}
	if err != nil && !isMissing(err) {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	return nil
}

func (w *creationWatch) addOne(dir string) error {
	_, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ONLYDIR)
	return err
}

func isMissing(err error) bool { return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) }

func (w *creationWatch) close() { w.events.Close() }
