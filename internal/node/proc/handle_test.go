package proc

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// With "child HOW STATUS", the test binary exits so once its input ends. An init
// function runs on the main thread.
func init() {
	if len(os.Args) != 4 || os.Args[1] != "child" {
		return
	}
	_, _ = os.Stdin.Read(make([]byte, 1))
	status, _ := strconv.Atoi(os.Args[3])
	switch os.Args[2] {
	case "undumpable":
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	case "main-thread-first":
		go func() {
			pollUntil(context.Background(), func() bool { stat, _ := ReadStat(os.Getpid()); return stat.State == "Z" })
			unix.Exit(status)
		}()
		_, _, _ = unix.Syscall(unix.SYS_EXIT, 0, 0, 0)
	}
	unix.Exit(status)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startChild returns a child that stays unreaped, and what makes it exit.
func startChild(t *testing.T, how string, status int) (child *Handle, exit func()) {
	t.Helper()
	command := exec.Command("/proc/self/exe", "child", how, strconv.Itoa(status))
	input, err := command.StdinPipe()
	must(t, err)
	must(t, command.Start())
	child, _, err = Pin(command.Process.Pid)
	must(t, err)
	t.Cleanup(func() {
		input.Close()
		_ = command.Wait() // The test may have reaped it.
		child.Close()
	})
	return child, func() { input.Close() }
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// asOrdinaryUser calls do on a thread that may not trace every process.
func asOrdinaryUser(t *testing.T, do func()) {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // The thread ends with this goroutine.
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		err := unix.Capget(&header, &sets[0])
		sets[0].Effective &^= 1 << unix.CAP_SYS_PTRACE
		if err = errors.Join(err, unix.Capset(&header, &sets[0])); err == nil {
			do()
		}
		done <- err
	}()
	must(t, <-done)
}

func TestExitStatusIsTrueOrUnknown(t *testing.T) {
	for _, how := range []string{"plain", "undumpable", "main-thread-first"} {
		for _, want := range []int{0, 3} {
			child, exit := startChild(t, how, want)
			if _, known := child.ExitStatus(); known {
				t.Errorf("%s: a live process has a status", how)
			}
			exit()
			must(t, child.Wait(patient(t)))
			check := func() {
				if status, known := child.ExitStatus(); known && status.ExitStatus() != want {
					t.Errorf("%s: status %d reads as %#x", how, want, status)
				}
			}
			check()
			asOrdinaryUser(t, check)
			// The fallback must also be of some use.
			if _, known := child.ExitStatus(); how == "plain" && known != (want != 0 || showsGroupStatus()) {
				t.Errorf("status %d: known is %v", want, known)
			}
			child.Reap()
			if _, known := child.ExitStatus(); known {
				t.Errorf("%s: a reaped process has a status", how)
			}
		}
	}
}

func TestReleaseAtLeast(t *testing.T) {
	for release, want := range map[string]bool{
		"4.18.0-553.el8": false, "5.10.0-36-amd64": false, "5.9": false, "5.16.20": false, "": false,
		"5.17.0": true, "6.1.0-40-amd64": true, "10.0": true,
	} {
		if got := releaseAtLeast(release, 5, 17); got != want {
			t.Errorf("%q: want %v", release, want)
		}
	}
}

func TestHandleOfAnEarlierProcessLeavesItsPidAlone(t *testing.T) {
	child, exit := startChild(t, "plain", 3)
	earlier := Open(ID{PID: child.PID(), Start: child.ID().Start - 1})
	if must(t, earlier.Signal(unix.SIGKILL)); !earlier.Exited() {
		t.Error("the earlier process lives")
	}
	exit()
	must(t, child.Wait(patient(t)))
	earlier.Reap()
	if status, _ := child.ExitStatus(); status != 3<<8 {
		t.Errorf("the status is %#x", status)
	}
}

// withoutDescriptors makes every open fail until end is called, and poll too.
func withoutDescriptors(t *testing.T) (end func()) {
	t.Helper()
	var limit syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	end = func() { must(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	t.Cleanup(end)
	return end
}

func TestShortageIsNoDeath(t *testing.T) {
	pinned, _ := startChild(t, "plain", 0)
	withoutDescriptors(t)
	if _, _, err := Pin(pinned.PID()); !IsShortage(err) || errors.Is(err, ErrGone) {
		t.Errorf("Pin: %v", err)
	}
	opened := Open(pinned.ID())
	if err := opened.Signal(unix.SIGKILL); !IsShortage(err) {
		t.Errorf("a signal that was not sent: %v", err)
	}
	for _, child := range []*Handle{pinned, opened} {
		if _, known := child.ExitStatus(); known || child.Exited() || child.Dying() {
			t.Errorf("a live process is taken for dead: %+v", child)
		}
	}
}

func TestExitDuringAShortageIsNoticedAndReapedAfterIt(t *testing.T) {
	pinned, exit := startChild(t, "plain", 0)
	noticed := make(chan struct{}, 2)
	pinned.AfterExit(t.Context(), func() { noticed <- struct{}{} })
	end := withoutDescriptors(t)
	Open(pinned.ID()).AfterExit(t.Context(), func() { noticed <- struct{}{} })
	exit()
	for errors.Is(unix.Waitid(unix.P_PID, pinned.PID(), nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	pinned.Reap()
	end()
	ctx := patient(t)
	for range 2 {
		select {
		case <-noticed:
		case <-ctx.Done():
			t.Fatal("the exit went unnoticed")
		}
	}
	if pollUntil(ctx, func() bool { _, err := pinned.Stat(); return errors.Is(err, ErrGone) }); ctx.Err() != nil {
		t.Error("the child was never reaped")
	}
}
