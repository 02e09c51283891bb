//go:build guest

package suite

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/test/bench"
)

// shortJobs is how many times each contender runs true, two at a time.
const shortJobs = 30

// BenchmarkShortJobs times each contender from its first command until all its jobs have finished.
func BenchmarkShortJobs(b *testing.B) {
	withService(b)
	ok(b, "wait", submit(b, "", "true")) // This starts the manager's helpers.
	contenders := []bench.Contender{
		timeScript(b, fmt.Sprintf("stepmgr wait $(stepmgr submit --array 1-%d%%2 --mem 64M -- true)", shortJobs)),
		timeScript(b, fmt.Sprintf("seq %d | xargs -P2 -n1 %s", shortJobs, scopeRun)),
		slurmArray(b),
		taskSpooler(b),
	}
	_, noPueue := exec.LookPath("pueue")
	if noPueue == nil {
		contenders = append(contenders, pueue(b))
	}
	took := interleaveLong(b, 3, contenders...)
	bench.RatioRow(fmt.Sprintf("an array of %d short jobs, two at a time, against `xargs -P2 systemd-run --scope`", shortJobs), took[0], took[1], 1)
	bench.RatioRow("the same, against Slurm's array", took[0], took[2], 0.17)
	bench.RatioRow("the same, against task-spooler", took[0], took[3], 0)
	if noPueue == nil {
		bench.RatioRow("the same, against pueue", took[0], took[4], 0)
	} else {
		fmt.Println("| The same, against pueue | - | - | pueue is not installed |")
	}
}

func timeScript(b *testing.B, script string) bench.Contender {
	return func() time.Duration { return bench.Timed(func() { mustSh(b, "set -e; "+script) }) }
}

// slurmArray learns of the jobs' ends from the controller's log. "sbatch --wait" sleeps
// for seconds between its questions, and a loop of squeue would take Slurm's CPU.
func slurmArray(b *testing.B) bench.Contender {
	awaitIdleSlurm(b)
	return func() time.Duration {
		defer awaitIdleSlurm(b)
		return bench.Timed(func() {
			id := mustSh(b, fmt.Sprintf("sbatch --parsable --array 1-%d%%2 --mem 64M --wrap true", shortJobs))
			succeeded := regexp.MustCompile(`_job_complete: JobId=` + id + `_\S+ WEXITSTATUS 0\n`)
			log, err := os.Open("/var/log/slurm/slurmctld.log")
			must(b, err)
			defer log.Close()
			var text bytes.Buffer
			bench.Await(b, "Slurm's array to succeed", func() bool {
				grown, err := text.ReadFrom(log)
				must(b, err)
				return grown > 0 && len(succeeded.FindAll(text.Bytes(), -1)) == shortJobs
			})
		})
	}
}

func taskSpooler(b *testing.B) bench.Contender {
	dir := b.TempDir()
	variables := fmt.Sprintf("export TMPDIR=%[1]s TS_SOCKET=%[1]s/socket; ", dir)
	mustSh(b, variables+"tsp -S 2")
	b.Cleanup(func() { mustSh(b, variables+"tsp -K") })
	// The last job takes both slots and stays in the foreground, so it ends after all the others.
	return timeScript(b, variables+fmt.Sprintf("for _ in $(seq %d); do tsp true; done; tsp -N 2 -f true", shortJobs-1))
}

func pueue(b *testing.B) bench.Contender {
	variables := fmt.Sprintf("export HOME=%[1]s XDG_RUNTIME_DIR=%[1]s; ", b.TempDir())
	daemon := spawn(execShell(variables + "exec pueued"))
	b.Cleanup(func() {
		must(b, daemon.Process.Signal(unix.SIGTERM))
		daemon.wait()
	})
	bench.Await(b, "pueued to answer", func() bool { return sh(b, variables+"pueue parallel 2").status == 0 })
	run := timeScript(b, variables+fmt.Sprintf("for _ in $(seq %d); do pueue add true; done; pueue wait --status success", shortJobs))
	return func() time.Duration {
		defer mustSh(b, variables+"pueue clean")
		return run()
	}
}
