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
)

const (
	scopeRun   = "systemd-run --quiet --scope -p MemoryMax=64M true"
	serviceRun = "systemd-run --quiet --wait -p MemoryMax=64M true"
	// container asks crun for no more than it takes to run under a limit.
	container = `{"ociVersion": "1.0.0", "root": {"path": "root"},
		"process": {"args": ["true"], "cwd": "/", "env": ["PATH=/usr/bin"], "user": {"uid": 0, "gid": 0}},
		"mounts": [{"destination": "/usr", "source": "/usr", "options": ["bind"]}, {"destination": "/proc", "type": "proc", "source": "proc"}],
		"linux": {"namespaces": [{"type": "mount"}], "resources": {"memory": {"limit": 67108864}}}}`
)

func BenchmarkStart(b *testing.B) {
	withService(b)
	job := newJob(b)
	mustSh(b, `until [ "$(sinfo -ho %t)" = idle ]; do sleep 0.3; done; salloc --quiet --no-shell
		mkdir -p root/dev && ln -s usr/lib usr/lib64 root`)
	b.Cleanup(func() { mustSh(b, "scancel --me") })
	must(b, os.WriteFile("config.json", []byte(container), 0o644))
	step, named := whole(b, "stepmgr run --job "+job+" --mem 64M -- true"), whole(b, "stepmgr run --job "+job+" --step s --mem 64M -- true")
	srun := whole(b, "srun --jobid "+mustSh(b, "squeue -ho %A")+" --mem 64M true")
	newJob, scope, service := whole(b, "stepmgr run --mem 64M -- true"), whole(b, scopeRun), whole(b, serviceRun)

	took := interleave(b, 21, step, scope, srun, named)
	ratioRow("a step, against systemd-run --scope", took[0], took[1], 1)
	ratioRow("a step, against srun", took[0], took[2], 0.33)
	ratioRow("a step with no scope made in advance, against systemd-run --scope", took[3], took[1], 0)
	took = interleave(b, 21, newJob, service, whole(b, "crun --systemd-cgroup run bench"))
	ratioRow("a job, against systemd-run --wait", took[0], took[1], 0.6)
	ratioRow("a job, against crun", took[0], took[2], 1)

	// With no pause, each start also pays for the last one's cleanup.
	inARow := func(run contender) contender {
		return func() (total time.Duration) {
			for range 10 {
				total += run()
			}
			return total
		}
	}
	took = interleave(b, 3, inARow(step), inARow(scope), inARow(newJob), inARow(service))
	ratioRow("10 steps without a pause, against systemd-run --scope", took[0], took[1], 0)
	ratioRow("10 jobs without a pause, against systemd-run --wait", took[2], took[3], 0)
}

func BenchmarkCancel(b *testing.B) {
	withService(b)
	const crowd = "for i in $(seq 199); do sleep 600 & done; echo >ready; wait"
	whenReady := func(end func()) time.Duration {
		awaitFile(b, "ready")
		must(b, os.Remove("ready"))
		settle(b)
		return timed(end)
	}
	took := interleave(b, 7, func() time.Duration {
		job := startScript(b, "", api.Limits{}, crowd).Job
		return whenReady(func() { whole(b, "stepmgr cancel "+job)() })
	}, func() time.Duration {
		group := cgroup.Dir("/sys/fs/cgroup/raw")
		must(b, group.Make())
		shell := spawn(execShell(fmt.Sprintf("echo $$ >%s; exec sh -c '%s' >/dev/null 2>&1", group.File("cgroup.procs"), crowd)))
		defer func() {
			shell.wait()
			must(b, group.Remove())
		}()
		return whenReady(func() { killAndWait(b, group) })
	})
	ratioRow("cancel of 200 processes, against cgroup.kill and a wait", took[0], took[1], 1.5)
}

// killAndWait is the least that the kernel allows: no process is started for it.
func killAndWait(b *testing.B, group cgroup.Dir) {
	events, err := unix.Open(group.File("cgroup.events"), unix.O_RDONLY, 0)
	must(b, err)
	defer unix.Close(events)
	must(b, group.Write("cgroup.kill", "1"))
	for text := make([]byte, len("populated 0")); ; {
		_, err := unix.Pread(events, text, 0)
		if must(b, err); string(text) == "populated 0" {
			return
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1) // The file is read again anyway.
	}
}
