package private

import (
	"context"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Possible reports whether this process may make namespaces and mounts. In a container even root may not.
func Possible() bool {
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	return err == nil && capabilities[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

// A Spec describes the namespaces of one step.
type Spec struct {
	// Tmp is set for a job's main step. The job's other steps have Join instead, which is the
	// pid of the main step's anchor. A step may also have neither.
	Tmp  *Tmp
	Join int
	// CgroupMount is where cgroup v2 is mounted, if the step is to see only its payload there.
	CgroupMount string
	// Contain is set for a step with --contain.
	Contain *Contain
}

// kinds lists the namespaces in the order in which they are entered. The mount namespace
// comes last, because entering it changes what the other paths mean.
var kinds = [...]string{"ipc", "cgroup", "mnt"}

// Namespaces keeps a step's namespaces alive until its anchor has entered them.
type Namespaces struct {
	mu sync.Mutex
	// files has one file for each of kinds. They are opened as placeholders, so that their
	// descriptor numbers are known before the namespaces exist.
	files []*os.File
}

// Reserve returns Namespaces with only the placeholders. Make creates the namespaces.
func Reserve() (*Namespaces, error) {
	n := &Namespaces{}
	for range kinds {
		file, err := os.Open(os.DevNull)
		if err != nil {
			n.Close()
			return nil, err
		}
		n.files = append(n.files, file)
	}
	return n, nil
}

// Paths returns the files by which a process of root's can enter the namespaces, in order.
func (n *Namespaces) Paths() (paths []string) {
	for _, file := range n.files {
		paths = append(paths, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()))
	}
	return paths
}

// Make makes the namespaces. If the spec has a CgroupMount, place must move a process into
// the payload, because the root of a cgroup namespace is the cgroup of the process that
// creates it. Otherwise place is nil.
func (n *Namespaces) Make(ctx context.Context, spec Spec, place func(pid int) error) error {
	h, err := startHelperIn(place)
	if err != nil {
		return err
	}
	defer h.process.Process.Kill() //nolint:errcheck // It is still there only if ctx has ended.
	return h.run(ctx, request{Make: &spec}, func() error { return n.keep(h.pid()) })
}

func (n *Namespaces) keep(pid int) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, file := range n.files {
		namespace, err := openNamespace(pid, kinds[i])
		if err != nil {
			return err
		}
		err = unix.Dup3(int(namespace.Fd()), int(file.Fd()), unix.O_CLOEXEC)
		if namespace.Close(); err != nil {
			return err
		}
	}
	return nil
}

// Close lets go of the namespaces. It can be repeated.
func (n *Namespaces) Close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, file := range n.files {
		file.Close()
	}
	n.files = nil
}

func openNamespace(pid int, kind string) (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
}

// join moves the calling thread into some of the namespaces of a process.
func join(pid int, kinds ...string) error {
	// A thread that shares its working directory with others cannot change its mounts.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	for _, kind := range kinds {
		namespace, err := openNamespace(pid, kind)
		if err == nil {
			err = unix.Setns(int(namespace.Fd()), 0)
			namespace.Close()
		}
		if err != nil {
			return fmt.Errorf("enter the %s namespace of the anchor, process %d: %w", kind, pid, err)
		}
	}
	return nil
}

// enter creates the namespaces, and moves the calling thread into them.
func (s *Spec) enter() error {
	unix.Umask(0)
	if s.Join != 0 {
		if err := join(s.Join, "ipc", "mnt"); err != nil {
			return err
		}
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	// A slave gets the mounts that the node makes later, and passes none of its own back.
	err := mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")
	if err == nil && s.Tmp != nil {
		err = s.Tmp.mount()
	}
	if err == nil && s.CgroupMount != "" {
		err = mountOwnCgroups(s.CgroupMount)
	}
	if err == nil && s.Contain != nil {
		err = s.Contain.mount()
	}
	if err != nil {
		return err
	}
	// This passes the node's later mounts on to the job's other steps, and to its containers.
	return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
}

func mount(source, target, kind string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s on %s: %w", kind, target, err)
	}
	return nil
}

// inert are the mount flags that disable devices and setuid programs.
const inert = unix.MS_NOSUID | unix.MS_NODEV

// mountOwnCgroups makes the caller's cgroup the root of the cgroup tree that it sees. With
// the mount option nsdelegate, which systemd sets, not even root can then write that
// cgroup's limits.
func mountOwnCgroups(point string) error {
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return os.NewSyscallError("unshare", err)
	} else if err := unix.Unmount(point, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount %s: %w", point, err)
	}
	return mount("cgroup2", point, "cgroup2", inert|unix.MS_NOEXEC, "")
}
