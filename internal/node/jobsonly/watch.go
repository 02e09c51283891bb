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
			// Follow symbolic links, because a link can exist before the device node that
			// it points to.
			for range maxLinks {
				dirs = append(dirs, filepath.Dir(file))
				target, err := os.Readlink(file)
				if err != nil {
					break
				} else if !filepath.IsAbs(target) {
					// Readlink has just succeeded in this directory.
					dir, _ := filepath.EvalSymlinks(filepath.Dir(file))
					target = filepath.Join(dir, target)
				}
				file = target
			}
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// A creationWatch reports new files in directories. It does not use fsnotify, which always
// watches for writes too, so that every write to /dev/null on the node would wake the
// manager.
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
		// The events are not decoded, because every event, even an overflow, just means "look again".
		for buffer := make([]byte, 16<<10); ; created() {
			if _, err := w.events.Read(buffer); err != nil {
				return
			}
		}
	}()
	return w, nil
}

// add watches each directory or, if it does not exist, its nearest existing ancestor. Call
// add again after each event, because the event may have been the creation of one of the
// directories.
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
		// The directory may have been created just before the watch on its parent was added.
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
