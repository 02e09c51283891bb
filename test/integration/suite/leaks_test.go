//go:build guest

package suite

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

// privateMount does not match /run/stepmgr/steps, on which a test may have mounted something.
var privateMount = regexp.MustCompile(`stepmgr-private| /run/stepmgr/step\b`)

// leftovers names every cgroup, unit, private directory, mount and process that a job or the test has left.
func leftovers() error {
	var left []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.HasPrefix(entry.Name(), "stepmgr-") && !strings.HasSuffix(path, ".service") {
			left = append(left, "cgroup "+path)
			return fs.SkipDir
		}
		return nil
	})
	// A transient unit has its file for exactly as long as systemd remembers it.
	for _, pattern := range []string{"/run/systemd/*/stepmgr-*", "/run/user/*/systemd/*/stepmgr-*"} {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			if !strings.Contains(file, ".service") {
				left = append(left, "unit "+file)
			}
		}
	}
	left = append(left, private.ListDirs()...)
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); privateMount.Match(mounts) {
		left = append(left, "a mount in "+string(mounts))
	}
	left = append(left, leftoverProcesses()...)
	if len(left) > 0 {
		return fmt.Errorf("left behind:\n%s", strings.Join(left, "\n"))
	}
	return nil
}

// leftoverProcesses finds anchors, and the test's descendants by their environment.
func leftoverProcesses() (left []string) {
	ancestors := map[int]bool{}
	for pid := os.Getpid(); pid > 1; pid = procStat(pid).PPID {
		ancestors[pid] = true
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || ancestors[pid] || isManagersHelper(pid) {
			continue
		}
		environment, _ := os.ReadFile("/proc/" + entry.Name() + "/environ")
		if bytes.Contains(environment, []byte("STEPMGR_TEST_GUEST=")) || bytes.Contains(environment, []byte("STEPMGR_ANCHOR=")) || bytes.Contains(environment, []byte("STEPMGR_STEP_ID=")) ||
			bytes.Contains(environment, []byte("STEPMGR_DISK=")) || bytes.Contains(environment, []byte("STEPMGR_OUTPUT=")) || bytes.Contains(environment, []byte("STEPMGR_PRIVATE=")) {
			left = append(left, fmt.Sprintf("process %d (%s)", pid, procStat(pid).Comm))
		}
	}
	return left
}

// isManagersHelper tells the helpers that are part of a live manager.
func isManagersHelper(pid int) bool {
	stat := procStat(pid)
	parent, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", stat.PPID))
	// The disk helpers are known by their arguments, since they take a moment to name themselves.
	own, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return (stat.Comm == hold.LauncherName || string(own) == disk.HelperName+"\x00" || string(own) == disk.OutputHelperName+"\x00") && bytes.Contains(parent, []byte("\x00daemon\x00"))
}

// procStat is empty for a process that has gone.
func procStat(pid int) procfs.ProcStat {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}
	}
	stat, _ := p.Stat()
	return stat
}

func alive(pid int) bool {
	state := procStat(pid).State
	return state != "" && state != "Z"
}

func awaitGone(t testing.TB, pid int) {
	t.Helper()
	eventually(t, func() error {
		if alive(pid) {
			return fmt.Errorf("process %d is alive", pid)
		}
		return nil
	})
}

// awaitClean waits until nothing is left, and systemd agrees.
func awaitClean(t testing.TB) {
	t.Helper()
	eventually(t, leftovers)
	if units := mustSh(t, "systemctl list-units --all --plain --no-legend 'stepmgr-*.scope' 'stepmgr-*.slice'"); units != "" {
		t.Fatalf("units left behind:\n%s", units)
	}
}
