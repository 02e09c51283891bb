package private

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	sharedMemory = "/dev/shm"
	// dirPrefix begins the name of a job's directory inside each directory of onDisk.
	dirPrefix = "stepmgr-private-"
	// mountSource is what a mount table shows for the file systems that are made here.
	mountSource = "stepmgr"
	// stepDir is an empty directory on the node, on which each step can mount what it needs.
	stepDir = "/run/stepmgr/step"
)

var (
	// onDisk lists the directories that stay on the node's disks, in a subdirectory for each
	// job. If the job gives a size, they are in memory instead.
	onDisk = []string{"/tmp", "/var/tmp"}
	// allDirs lists all the directories of which a job gets a private version.
	allDirs = append([]string{sharedMemory}, onDisk...)
)

// Hides returns the private directory that an absolute path is in, or "".
func Hides(path string) string {
	for _, dir := range allDirs {
		if strings.HasPrefix(filepath.Clean(path)+"/", dir+"/") {
			return dir
		}
	}
	return ""
}

// NamesHiddenPath reports whether a variable, as NAME=VALUE, would send mktemp or tmux to a
// directory that a job does not have. Without the variable, they use the job's /tmp.
func NamesHiddenPath(entry string) bool {
	name, path, _ := strings.Cut(entry, "=")
	hidden := Hides(path)
	return hidden != "" && hidden != filepath.Clean(path) && slices.Contains([]string{"TMPDIR", "TMP", "TEMP", "TMUX", "TMUX_TMPDIR"}, name)
}

// Inside reports whether this process has a job's private directories.
func Inside() bool {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(sharedMemory)) // Without /proc no job runs.
	return slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Source == mountSource })
}

// NewDirs chooses the directories on the node for a job that gives no size. Each name is
// random by itself, so nobody can guess one from another and create it first.
func NewDirs() (dirs []string) {
	for _, parent := range onDisk {
		dirs = append(dirs, filepath.Join(parent, dirPrefix+rand.Text()))
	}
	return dirs
}

// Tmp describes a job's temporary directories.
type Tmp struct {
	// Dirs come from NewDirs. Without any, all the directories are in memory, and share Bytes.
	Dirs  []string
	Bytes uint64
}

func (t *Tmp) mount() error {
	if err := ownIPC(); err != nil {
		return err
	} else if len(t.Dirs) == 0 {
		return mountInMemory(allDirs, t.Bytes)
	}
	sources := map[string]string{}
	for _, dir := range t.Dirs {
		if _, err := os.Stat(filepath.Dir(dir)); err != nil {
			continue // A node need not have /var/tmp.
		}
		// Only root may enter dir, so the job reaches its files through the mount alone.
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
		sources[filepath.Dir(dir)] = filepath.Join(dir, "files")
	}
	if err := makeAndBind(sources); err != nil {
		return err
	}
	return mountInMemory([]string{sharedMemory}, 0)
}

// mountInMemory puts directories of one new tmpfs on the targets. 0 bytes is the kernel's default size.
func mountInMemory(targets []string, bytes uint64) error {
	options := "mode=700"
	if bytes > 0 {
		// Empty files take no space, but the kernel needs memory for each.
		options += fmt.Sprintf(",size=%d,nr_inodes=%d", bytes, bytes/4096+16)
	}
	if err := mountStepDir(options); err != nil {
		return err
	}
	sources := map[string]string{}
	for i, target := range targets {
		sources[target] = filepath.Join(stepDir, strconv.Itoa(i))
	}
	if err := makeAndBind(sources); err != nil {
		return err
	}
	return unix.Unmount(stepDir, unix.MNT_DETACH)
}

func mountStepDir(options string) error {
	if err := os.MkdirAll(stepDir, 0o755); err != nil {
		return err
	}
	return mount(mountSource, stepDir, "tmpfs", inert, options)
}

// makeAndBind creates each source, and bind-mounts it on its target. If the node has the
// target mounted noexec, so does the job.
func makeAndBind(sources map[string]string) error {
	// All are opened first, since one mount can hide another's source.
	opened := map[string]*os.File{}
	for target, source := range sources {
		if err := unix.Mkdir(source, unix.S_ISVTX|0o777); err != nil {
			return fmt.Errorf("make %s: %w", source, err)
		}
		dir, err := os.Open(source)
		if err != nil {
			return err
		}
		defer dir.Close()
		opened[target] = dir
	}
	for target, dir := range opened {
		var node unix.Statfs_t
		if unix.Statfs(target, &node) != nil {
			continue // The node has no such directory.
		} else if err := mount(fmt.Sprintf("/proc/self/fd/%d", dir.Fd()), target, "bind", unix.MS_BIND, ""); err != nil {
			return err
		} else if err := mount("", target, "bind", unix.MS_BIND|unix.MS_REMOUNT|inert|uintptr(node.Flags&unix.ST_NOEXEC), ""); err != nil {
			return err
		}
	}
	return nil
}

// ownIPC gives the calling thread new SysV objects and message queues, under the node's limits.
func ownIPC() error {
	// A new namespace would have the kernel's default limits, which many sites have raised.
	paths, _ := filepath.Glob("/proc/sys/fs/mqueue/*") // The pattern is right.
	for _, name := range []string{"shmmax", "shmall", "shmmni", "msgmax", "msgmnb", "msgmni", "sem"} {
		paths = append(paths, "/proc/sys/kernel/"+name)
	}
	limits := map[string][]byte{}
	for _, path := range paths {
		limits[path], _ = os.ReadFile(path)
	}
	if err := unix.Unshare(unix.CLONE_NEWIPC); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	for path, value := range limits {
		_ = os.WriteFile(path, value, 0) // In a container the files are read-only, and the job keeps the defaults.
	}
	if _, err := os.Stat("/dev/mqueue"); err != nil {
		return nil
	}
	return mount("mqueue", "/dev/mqueue", "mqueue", inert|unix.MS_NOEXEC, "")
}
