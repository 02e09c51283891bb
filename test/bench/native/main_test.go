//go:build native

package native

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

var program = flag.String("program", "", "the absolute `path` of the stepmgr to measure")

// scratchVariable names the temporary directory, and marks the process that runs the benchmarks.
const scratchVariable = "STEPMGR_BENCH_SCRATCH"

// removalTimeout allows for the removal of 10,000 steps.
const removalTimeout = 10 * time.Minute

var (
	scratch = os.Getenv(scratchVariable)
	// everything is the cgroup that holds the benchmarks, the manager and all jobs.
	everything *migrate.Group
)

// TestMain runs the benchmarks in a second process, which has its own cgroup and its
// own mounts. However that process ends, the first one removes all that it has left.
func TestMain(m *testing.M) {
	flag.Parse()
	log.SetFlags(0)
	if scratch == "" {
		if err := runIsolated(); err != nil {
			log.Fatal(err)
		}
		return
	}
	if err := errors.Join(enterCgroup(), mountOwnDirectories()); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func runIsolated() (err error) {
	if os.Geteuid() != 0 {
		return errors.New("the native benchmarks need root, to make cgroups and a mount namespace")
	} else if !filepath.IsAbs(*program) {
		return errors.New("-program needs the absolute path of stepmgr; \"make bench-native\" passes it")
	}
	interrupted, stop := signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	defer stop()
	dir, err := os.MkdirTemp("", "stepmgr-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	node, parent, err := callersCgroup()
	if err != nil {
		return err
	}
	at := parent.Location().Child(filepath.Base(dir))
	group := node.Group(at)
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
		defer cancel()
		err = errors.Join(err, group.Kill(ctx), group.WaitEmpty(ctx), group.Remove(ctx))
	}()
	if err := group.Create(); err != nil {
		return err
	} else if !group.Controls(cgroup.Memory) {
		return fmt.Errorf("a cgroup beneath %s gets no memory controller; on cgroup v2, run the benchmarks as the only process of a delegated cgroup, "+
			"as \"make bench-native\" does where there is systemd", parent.Location().Path())
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	inner := exec.CommandContext(interrupted, self, os.Args[1:]...)
	inner.Env = append(os.Environ(), scratchVariable+"="+dir, cgroupVariable+"="+encode(at))
	inner.Stdout, inner.Stderr = os.Stdout, os.Stderr
	inner.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	return inner.Run()
}

// callersCgroup returns the cgroup beneath which everything runs. On v2 that passes on
// no controller while it holds processes, so this process steps aside if it is the only one.
func callersCgroup() (*migrate.Node, *migrate.Group, error) {
	node, err := migrate.Open()
	if err != nil {
		return nil, nil, err
	}
	own, err := migrate.Locate(os.Getpid())
	if err != nil {
		return nil, nil, err
	}
	if own, err = node.Writable(own); err != nil {
		return nil, nil, err
	}
	group := node.Group(own)
	if node.Layout.Mode == migrate.Unified {
		if pids, _ := group.Procs(); slices.Equal(pids, []int{os.Getpid()}) {
			err = errors.Join(group.Vacate("waiting"), group.EnableControllers())
		}
	}
	return node, group, err
}

// cgroupVariable passes the location of the cgroup everything to the second process.
const cgroupVariable = "STEPMGR_BENCH_CGROUP"

func encode(at migrate.Location) string {
	text, _ := json.Marshal(at) // A map of strings always has a JSON form.
	return string(text)
}

func enterCgroup() error {
	var at migrate.Location
	if err := json.Unmarshal([]byte(os.Getenv(cgroupVariable)), &at); err != nil {
		return err
	}
	node, err := migrate.Open()
	if err != nil {
		return err
	}
	if err := errors.Join(node.Group(at).Add(os.Getpid()), hideMemoryCgroupsAbove(node, at)); err != nil {
		return err
	}
	if node, err = migrate.Open(); err == nil {
		everything = node.Group(at)
	}
	return err
}

// hideMemoryCgroupsAbove is for cgroup v1, where the manager registers for the OOM events of
// every cgroup that it sees above a step. The benchmarks must write to no cgroup but their own.
func hideMemoryCgroupsAbove(node *migrate.Node, at migrate.Location) error {
	memory, mounted := node.Layout.Find("memory")
	if !mounted || memory.Version != 1 {
		return nil
	}
	own, mount, _ := memory.Resolve(at[memory.Key()])
	return unix.Mount(string(own), mount.Point, "", unix.MS_BIND, "")
}

// mountOwnDirectories covers the fixed paths of root's manager, in this process's own
// mount namespace. It thereby also hides the node's systemd, bus and manager.
func mountOwnDirectories() error {
	for _, dir := range []string{"/var/lib", "/var/log"} {
		own := filepath.Join(scratch, filepath.Base(dir))
		if err := os.Mkdir(own, 0o755); err != nil {
			return err
		} else if err := unix.Mount(own, dir, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("cover %s: %w", dir, err)
		}
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("cover /run: %w", err)
	}
	// The manager pins its eBPF programs here, so they end with the namespace.
	if err := unix.Mount("bpf", "/sys/fs/bpf", "bpf", 0, ""); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("cover /sys/fs/bpf: %w", err)
	}
	return nil
}
