//go:build native

package native

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/test/bench"
)

// settings let the manager move processes, which on v2 it must do to get controllers. All of them are the benchmarks' own.
const settings = `
placement: direct
direct: {move_processes: true}
per_user: {steps: 1000000}
`

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// startManager runs a permanent manager until the benchmark ends, and returns its pid.
func startManager(b *testing.B) int {
	config := filepath.Join(scratch, "stepmgr.yaml")
	must(b, os.WriteFile(config, []byte(settings), 0o644))
	log, err := os.Create(filepath.Join(scratch, "manager.log"))
	must(b, err)
	defer log.Close()
	manager := exec.Command(*program, "daemon", "--config", config)
	manager.Stderr = log
	must(b, manager.Start())
	b.Cleanup(func() {
		must(b, manager.Process.Signal(unix.SIGTERM))
		if err := manager.Wait(); err != nil || b.Failed() {
			end, _ := exec.Command("tail", "-n", "20", log.Name()).Output()
			b.Errorf("the manager has ended with %s, and its log with:\n%s", manager.ProcessState, end)
		}
	})
	// Unlike the command line, this client starts no manager on demand.
	_, err = (&client.Client{Socket: client.SystemSocket, Patience: 30 * time.Second}).Node(b.Context())
	must(b, err)
	b.Cleanup(func() { cancelAll(b) })
	return manager.Process.Pid
}

// stepmgr runs the program, and returns what it has printed.
func stepmgr(b *testing.B, arguments ...string) string {
	out, err := exec.Command(*program, arguments...).CombinedOutput()
	if err != nil {
		b.Fatalf("stepmgr %s: %v\n%s", strings.Join(arguments, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

func cancelAll(b *testing.B) { stepmgr(b, "cancel", "--user", "root", "--grace", "0") }

// stepLine makes a job, and returns the command line that runs a step in it.
func stepLine(b *testing.B) string {
	return fmt.Sprintf("%s run --job %s --mem 64M -- true", *program, stepmgr(b, "job", "create"))
}

func jobLine() string { return *program + " run --mem 64M -- true" }

// settle waits until the manager and its jobs are idle.
func settle(b *testing.B) {
	bench.AwaitIdle(b, 20*time.Millisecond, func() time.Duration { return usedCPU(b) })
}

// usedCPU reads a single counter, because its own time counts too. Reading all of
// the usage of thousands of cgroups would keep them from ever looking idle.
func usedCPU(b *testing.B) time.Duration {
	if v2 := everything.V2(); v2 != nil {
		counters, err := v2.Dir().Counters("cpu.stat")
		must(b, err)
		return time.Duration(counters["usage_usec"]) * time.Microsecond
	}
	for _, dir := range everything.Dirs() {
		if nanoseconds := dir.Number("cpuacct.usage"); nanoseconds != nil {
			return time.Duration(*nanoseconds)
		}
	}
	b.Fatal("no cgroup of this node counts CPU time")
	return 0
}

func interleave(b *testing.B, rounds int, contenders ...bench.Contender) []time.Duration {
	return bench.Rounds{WarmUp: 2, Timed: rounds, Settle: func() { settle(b) }}.Interleave(contenders...)
}
