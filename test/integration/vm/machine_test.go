//go:build integration

package vm_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

// Tests trust a guest's declaration when they skip, so check it both ways.
func TestGuestsAreAsDeclared(t *testing.T) {
	filesystems := map[vm.Mode]string{vm.Unified: "cgroup2fs", vm.Hybrid: "tmpfs cgroup2fs", vm.Legacy: "tmpfs"}
	probes := map[string]string{
		vm.Cgroup2:         "findmnt -t cgroup2",
		vm.CgroupKill:      "find /sys/fs/cgroup -name cgroup.kill",
		vm.MemoryPeak:      "find /sys/fs/cgroup -name memory.peak",
		vm.UserLimits:      "find /sys/fs/cgroup -path '*/user@1001.service/*' -name 'memory.*' ! -name '*.pressure' -user alice",
		vm.MemoryPressure:  "grep -w memory /sys/fs/cgroup/cgroup.controllers && cat /sys/fs/cgroup/init.scope/memory.pressure",
		vm.MakeAndParallel: "command -v make >/dev/null && command -v parallel",
	}
	for _, g := range vm.Guests {
		t.Run(g.Name, func(t *testing.T) {
			m := start(t, g)
			expect(t, m, "systemctl is-system-running || systemctl --failed", "running")
			expect(t, m, ". /etc/os-release; echo $VERSION_CODENAME", g.Suite)
			expect(t, m, "echo $(stat -f -c %T /sys/fs/cgroup /sys/fs/cgroup/unified 2>/dev/null)", filesystems[g.Mode])
			expect(t, m, "swapon --show", "")
			if g.Name == vm.BullseyeComount.Name {
				expect(t, m, "grep memory /proc/1/cgroup | cut -d: -f2 | tr , '\\n' | sort | xargs", "blkio cpuacct freezer memory")
			}

			seconds, err := strconv.ParseInt(run(t, m, "date +%s"), 10, 64)
			if skew := time.Since(time.Unix(seconds, 0)); err != nil || skew.Abs() > 10*time.Second {
				t.Errorf("clock is off by %v (%v)", skew, err)
			}

			expect(t, m, "ssh bob@localhost 'id -u; systemctl --user is-system-running --wait' | xargs", "1002 running")
			for feature, probe := range probes {
				found, err := m.RunAs(t.Context(), "alice", "{ "+probe+"; } 2>/dev/null || true")
				if err != nil {
					t.Fatal(err)
				}
				if lacks := slices.Contains(g.Lacks, feature); lacks != (found == "") {
					t.Errorf("declared to lack %s: %v, but found %q", feature, lacks, found)
				}
			}
		})
	}
}

func TestDiskOutlivesRebootsButNotTheMachine(t *testing.T) {
	m := start(t, vm.Bullseye)
	run(t, m, "echo clean >/root/mark")
	m.Guest.KernelArgs = vm.BookwormHybrid.KernelArgs
	if err := m.Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	expect(t, m, "cat /root/mark", "clean")
	expect(t, m, "stat -f -c %T /sys/fs/cgroup", "tmpfs")

	run(t, m, "echo synced >/root/mark; sync")
	if err := m.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	expect(t, m, "cat /root/mark", "synced")

	expect(t, start(t, vm.Bullseye), "ls /root", "")
}

func TestGuestThatCannotBootIsAnError(t *testing.T) {
	m := start(t, vm.Trixie)
	m.Guest.KernelArgs = "init=/bin/false"
	if err := m.Reset(t.Context()); err == nil || !strings.Contains(err.Error(), "QEMU exited") {
		t.Errorf("Reset returned %v, want QEMU's exit", err)
	}
}

func start(t *testing.T, g vm.Guest) *vm.Machine {
	t.Helper()
	began := time.Now()
	m, err := vm.Start(t.Context(), g)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	t.Logf("%s started in %.1f s", g.Name, time.Since(began).Seconds())
	return m
}

func run(t *testing.T, m *vm.Machine, command string) string {
	t.Helper()
	out, err := m.Run(t.Context(), command)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return strings.TrimSpace(out)
}

func expect(t *testing.T, m *vm.Machine, command, want string) {
	t.Helper()
	if got := run(t, m, command); got != want {
		t.Errorf("%s: got %q, want %q", command, got, want)
	}
}
