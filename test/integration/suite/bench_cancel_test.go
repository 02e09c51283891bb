//go:build guest

package suite

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/test/bench"
)

func BenchmarkCancel(b *testing.B) {
	withService(b)
	const crowd = "for i in $(seq 199); do sleep 600 & done; echo >ready; wait"
	whenReady := func(end func()) time.Duration {
		awaitFile(b, "ready")
		must(b, os.Remove("ready"))
		settle(b)
		return bench.Timed(end)
	}
	cancel := func() time.Duration {
		job := startScript(b, "", api.Limits{}, crowd).Job
		return whenReady(func() { bench.Whole(b, "stepmgr cancel "+job)() })
	}
	untilEmpty := func() time.Duration {
		record := startScript(b, "", api.Limits{}, crowd)
		var command *process
		defer func() { command.wait().expect(b, 0) }()
		return whenReady(func() {
			awaitEmpty(b, cgroup.Dir("/sys/fs/cgroup"+record.Cgroup), func() { command = background("cancel", record.Job) })
		})
	}
	raw := func() time.Duration {
		group := cgroup.Dir("/sys/fs/cgroup/raw")
		must(b, group.Make())
		shell := spawn(execShell(fmt.Sprintf("echo $$ >%s; exec sh -c '%s' >/dev/null 2>&1", group.File("cgroup.procs"), crowd)))
		defer func() {
			shell.wait()
			must(b, group.Remove())
		}()
		return whenReady(func() { awaitEmpty(b, group, func() { must(b, group.Write("cgroup.kill", "1")) }) })
	}
	stop := func() time.Duration {
		defer spawn(execShell(fmt.Sprintf("exec systemd-run --scope --unit crowd sh -c '%s' >/dev/null 2>&1", crowd))).wait()
		return whenReady(func() { bench.Whole(b, "systemctl stop crowd.scope")() })
	}
	took := interleaveLong(b, 7, cancel, untilEmpty, raw, stop)
	bench.RatioRow("cancel of 200 processes, until they are gone, against cgroup.kill and a wait", took[1], took[2], 1.5)
	bench.RatioRow("the same, until the units are gone too and cancel returns", took[0], took[2], 0)
	bench.RatioRow("the whole cancel, against systemctl stop of a scope", took[0], took[3], 0)
}

// awaitEmpty calls end, and returns once the group is empty or removed. It starts no process.
func awaitEmpty(b *testing.B, group cgroup.Dir, end func()) {
	events, err := unix.Open(group.File("cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	must(b, err)
	defer unix.Close(events)
	end()
	for text := make([]byte, len("populated 0")); ; {
		_, err := unix.Pread(events, text, 0)
		if cgroup.Gone(err) {
			return
		} else if must(b, err); string(text) == "populated 0" {
			return
		}
		// A removal can overtake the last notification.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, 50)
	}
}
