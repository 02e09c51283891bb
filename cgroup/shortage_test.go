package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestShortage(t *testing.T) {
	for err, want := range map[error]bool{
		nil:          false,
		unix.ENOENT:  false,
		unix.ENFILE:  true,
		unix.ENOMEM:  true,
		unix.ENOBUFS: true,
		&fs.PathError{Op: "read", Err: unix.EMFILE}:                                   true,
		&fs.PathError{Op: "write", Err: unix.ENOSPC}:                                  false,
		os.NewSyscallError("fsync", unix.ENOSPC):                                      false,
		fmt.Errorf("watch: %w", os.NewSyscallError("inotify_add_watch", unix.ENOSPC)): true,
	} {
		if got := Shortage(err); got != want {
			t.Errorf("%v: want %v, have %v", err, want, got)
		}
	}
}

// leaveDescriptors takes all but free of the process's descriptors, until giveBack.
func leaveDescriptors(t *testing.T, free int) (giveBack func()) {
	var before unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
		t.Fatal(err)
	} else if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 128, Max: before.Max}); err != nil {
		t.Fatal(err)
	}
	var taken []int
	for fd, err := unix.Dup(2); err == nil; fd, err = unix.Dup(2) {
		taken = append(taken, fd)
	}
	for _, fd := range taken[:free] {
		unix.Close(fd)
	}
	return func() {
		for _, fd := range taken[free:] {
			unix.Close(fd)
		}
		if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &before); err != nil {
			t.Error(err)
		}
	}
}

func TestSignalEachNeedsOneDescriptor(t *testing.T) {
	const processes = 4
	// With as many descriptors as processes, pinning works and only the second look starves.
	for _, free := range []int{1, processes - 1, processes, processes + 1} {
		var children []*exec.Cmd
		var pids []int
		for range processes {
			child := exec.CommandContext(t.Context(), "sleep", "20")
			if err := child.Start(); err != nil {
				t.Fatal(err)
			}
			children, pids = append(children, child), append(pids, child.Process.Pid)
		}
		slices.Sort(pids)
		giveBack := leaveDescriptors(t, free)
		err := SignalEach(func() ([]int, error) {
			_, err := Dir("/proc/self").Read("stat") // A real list needs a descriptor too.
			return pids, err
		}, unix.SIGTERM)
		giveBack()
		if err != nil {
			t.Fatalf("with %d free: %v", free, err)
		}
		for _, child := range children {
			if err := child.Wait(); child.ProcessState.Sys().(syscall.WaitStatus).Signal() != unix.SIGTERM {
				t.Errorf("with %d free: want an end by SIGTERM, have %v", free, err)
			}
		}
	}
}

func TestDescriptorsAreScarceAboveThePercentage(t *testing.T) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	quarter := int(limit.Cur / 4)
	if DescriptorsScarce(quarter, 25) || !DescriptorsScarce(quarter+1, 25) {
		t.Errorf("with a limit of %d, descriptor %d is not the last of the first quarter", limit.Cur, quarter)
	}
}
