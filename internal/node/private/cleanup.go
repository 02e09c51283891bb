package private

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Cleanup has podman remove the containers of a contained step that is empty. Otherwise
// their files would stay in the user's store and their network rules in the node's firewall,
// because podman's database of them is about to be deleted.
type Cleanup struct {
	// Anchor is the pid of the process that holds the step's namespaces.
	Anchor int
	// The rest describes the user that the tasks ran as.
	UID, GID   uint32
	Groups     []uint32
	Home, Path string
}

// UsedPodman reports whether podman has run in the step of an anchor.
func UsedPodman(anchor int) bool {
	root := fmt.Sprintf("/proc/%d/root", anchor)
	return hasState(root+userDir) || hasState(root+rootDir)
}

// hasState reports whether podman has state in a directory. It follows no symbolic link,
// since the user may have put one there.
func hasState(dir string) bool { return unix.Lstat(dir+"/libpod", new(unix.Stat_t)) == nil }

// Run runs podman in a cgroup, which place must move the given process to. The caller must
// kill everything in that cgroup afterwards, because ctx does not end those processes.
func (c Cleanup) Run(ctx context.Context, place func(pid int) error) error {
	h, err := startHelperIn(place)
	if err != nil {
		return err
	}
	return h.run(ctx, request{Cleanup: &c}, nil)
}

func (c *Cleanup) removeContainers() (err error) {
	// podman runs with the user's settings, so it must not inherit the manager's protection
	// from the OOM killer.
	if err := errors.Join(os.WriteFile("/proc/self/oom_score_adj", []byte("0"), 0), os.Setenv("PATH", c.Path), join(c.Anchor, kinds[:]...)); err != nil {
		return err
	}
	if c.UID != 0 && hasState(userDir) {
		err = c.removeAs(&syscall.Credential{Uid: c.UID, Gid: c.GID, Groups: c.Groups}, append(ownPaths(), "HOME="+c.Home))
	}
	if hasState(rootDir) {
		var env []string
		if c.UID == 0 {
			env = append(ownPaths(), "HOME="+c.Home)
		}
		err = errors.Join(err, c.removeAs(nil, env))
	}
	return err
}

func (c *Cleanup) removeAs(user *syscall.Credential, env []string) error {
	podman := func(args ...string) error {
		command := exec.Command("podman", args...)
		command.Env, command.SysProcAttr = append(env, "PATH="+c.Path), &syscall.SysProcAttr{Credential: user}
		var complaint firstBytes
		command.Stderr, command.WaitDelay = &complaint, pipeCloseDelay
		if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
			return fmt.Errorf("podman %s: %w: %s", args[0], err, strings.TrimSpace(string(complaint)))
		}
		return nil
	}
	remove := func() error { return podman("rm", "--all", "--force", "--depend", "--volumes", "--time", "0") }
	if remove() == nil {
		return nil
	}
	// podman fails if the containers' monitors have been killed. "system migrate" makes it
	// notice that.
	_ = podman("system", "migrate")
	return remove()
}

// pipeCloseDelay bounds the wait for a process that podman leaves behind with the pipe still
// open.
const pipeCloseDelay = 100 * time.Millisecond

// firstBytes keeps the beginning of what is written to it.
type firstBytes []byte

func (b *firstBytes) Write(data []byte) (int, error) {
	const kept = 1 << 10
	*b = append(*b, data[:min(len(data), kept-len(*b))]...)
	return len(data), nil
}
