package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
)

// A Counter counts the work of a start from outside, with strace.
type Counter struct {
	// Manager is the pid of the system's manager, which must have nothing else to do.
	Manager int
	// Dir gets the traces.
	Dir string
	// Settle waits until the machine is idle.
	Settle func()
}

// A cost is the work of one start.
type cost struct{ manager, client work }

var countRows = []struct {
	name  string
	count func(cost) int
}{
	{"System calls of the manager and its helpers", func(c cost) int { return c.manager.calls }},
	{"Opens among those", func(c cost) int { return c.manager.opens }},
	{"Mkdirs among those", func(c cost) int { return c.manager.mkdirs }},
	{"New processes among those", func(c cost) int { return c.manager.processes }},
	{"System calls of `run`", func(c cost) int { return c.client.calls }},
	{"Opens among those", func(c cost) int { return c.client.opens }},
	{"Mkdirs among those", func(c cost) int { return c.client.mkdirs }},
	{"New processes among those", func(c cost) int { return c.client.processes }},
	{"Saves of live state", func(c cost) int { return c.manager.saves }},
	{"Moves between cgroups", func(c cost) int { return c.manager.moves + c.client.moves }},
	{"Round trips on the manager's socket", func(c cost) int { return c.client.roundTrips }},
	{"Calls to systemd", func(c cost) int { return c.manager.systemdCalls }},
	{"Signals from systemd", func(c cost) int { return c.manager.systemdSignals }},
}

// Print prints a table of the work that two command lines cause, which start a step and
// a job. Each count is the least of several starts, since timers only ever add work.
func (c Counter) Print(b testing.TB, starts int, step, job string) {
	must(b, os.MkdirAll(c.Dir, 0o755))
	var steps, jobs []cost
	for i := range starts {
		steps = append(steps, c.measure(b, fmt.Sprint("step", i), step))
		jobs = append(jobs, c.measure(b, fmt.Sprint("job", i), job))
	}
	fmt.Print("\n| Count | A step | A job |\n|---|---|---|\n")
	for _, row := range countRows {
		byCount := func(x, y cost) int { return row.count(x) - row.count(y) }
		fmt.Printf("| %s | %d | %d |\n", row.name, row.count(slices.MinFunc(steps, byCount)), row.count(slices.MinFunc(jobs, byCount)))
	}
	fmt.Println()
}

// measure follows one start until its record is in the history and nothing of it is left.
func (c Counter) measure(b testing.TB, name, line string) cost {
	managerTrace, clientTrace := filepath.Join(c.Dir, name+".manager"), filepath.Join(c.Dir, name+".client")
	c.Settle()
	before := liveFiles(b)
	whileTracing(b, ManagerAndHelpers(b, c.Manager), managerTrace, func() {
		if out, err := strace(clientTrace, strings.Fields(line)...).CombinedOutput(); err != nil {
			b.Fatalf("strace %s: %v\n%s", line, err, out)
		}
		Await(b, "the step's file to leave "+liveDir, func() bool {
			return !slices.ContainsFunc(liveFiles(b), func(file string) bool { return !slices.Contains(before, file) })
		})
		c.Settle()
	})
	return cost{manager: readWork(b, managerTrace), client: readWork(b, clientTrace)}
}

func liveFiles(b testing.TB) []string {
	files, err := filepath.Glob(liveDir + "/*")
	must(b, err)
	return files
}

func strace(output string, arguments ...string) *exec.Cmd {
	return exec.Command("strace", slices.Concat(straceFlags, []string{"-o", output}, arguments)...)
}

func whileTracing(b testing.TB, processes []procfs.Proc, output string, do func()) {
	var arguments []string
	for _, p := range processes {
		arguments = append(arguments, "-p", strconv.Itoa(p.PID))
	}
	messages, err := os.Create(filepath.Join(b.TempDir(), "messages"))
	must(b, err)
	defer messages.Close()
	tracer := strace(output, arguments...)
	tracer.Stderr = messages
	must(b, tracer.Start())
	defer func() {
		// strace detaches, and then ends by the same signal.
		_ = tracer.Process.Signal(os.Interrupt)
		_ = tracer.Wait()
	}()
	Await(b, "strace to attach", func() bool {
		said, err := os.ReadFile(messages.Name())
		must(b, err)
		if strings.Contains(string(said), "attach: ") {
			b.Fatalf("strace cannot follow the manager:\n%s", said)
		}
		return strings.Count(string(said), " attached") >= len(processes)
	})
	do()
}

func readWork(b testing.TB, path string) work {
	trace, err := os.ReadFile(path)
	must(b, err)
	w, err := countWork(parseTrace(string(trace)))
	if must(b, err); w.calls == 0 {
		b.Fatalf("found no system call in %s", path)
	}
	return w
}
