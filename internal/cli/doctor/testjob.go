package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/oomd"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	testJobCheck = "test-job"
	testLimit    = "32M"
	overrunBytes = 128 << 20
	// OverrunFlag makes "stepmgr doctor" call Overrun, so that the test job needs
	// no other program.
	OverrunFlag = "overrun-memory"
)

// Overrun touches four times the memory that the test job may have.
func Overrun() error {
	memory, err := unix.Mmap(-1, 0, overrunBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	for i := 0; i < len(memory); i += os.Getpagesize() {
		memory[i] = 1
	}
	return err
}

func listening(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// A testJobResult is what "stepmgr run" reported about the test job.
type testJobResult struct {
	status int
	// stderr is what run wrote to standard error.
	stderr string
	// record is nil if the job did not start.
	record *api.Record
}

func checkTestJob(ctx context.Context, s subject) (o outcome) {
	p := paths.Own()
	own, _ := migrate.Locate(os.Getpid())
	o.summary = "not run"
	if job := placement.Enclosing(own); job.Path != "" {
		o.add(TestJobSkipped, "doctor runs inside a job ("+job.Path+"), which a test OOM kill would mark; run it from outside", "stepmgr doctor")
		return o
	} else if p.System && ondemand.ServiceInstalled() && !listening(p.Socket()) {
		o.add(ServiceStopped, "stepmgr.service is installed but stopped, so no job can start", "systemctl start stepmgr.socket stepmgr.service")
		return o
	}
	// Give the job an explicit id, so that it does not use up a job number.
	id := "doctor_" + strings.ToLower(rand.Text()[:8])
	t, err := runTestJob(ctx, id, testFlags(p.System, probe(s.layout).swapLimit == present))
	if err != nil {
		return failure(err)
	}
	o = t.judge(p.System, hasSwap())
	if left := awaitRemoval(ctx, s.layout, scope.Name("slice", "stepmgr", id)); left != "" {
		o.summary = "it left a cgroup"
		o.add(TestJobFailed, "the test job left "+string(left)+" behind", "stepmgr doctor --fix")
	}
	return o
}

// testFlags returns the test job's flags. They override configured defaults that would
// spoil the test: swap would save the job from the OOM kill, and a default number of CPUs
// may not be free on a busy node.
func testFlags(root, swapAccounted bool) []string {
	flags := []string{"--mem", testLimit, "--time", testJobDeadline.String()}
	if swapAccounted {
		flags = append(flags, "--swap", "0")
	}
	if root {
		flags = append(flags, "--cpus", "0")
	}
	return flags
}

func runTestJob(ctx context.Context, id string, flags []string) (testJobResult, error) {
	self, err := os.Executable()
	if err != nil {
		return testJobResult{}, err
	}
	// If the deadline kills run, the manager cancels the job.
	run := exec.CommandContext(ctx, self, slices.Concat([]string{"run", "--id", id, "--report", "/dev/stdout"}, flags,
		[]string{"--", self, "doctor", "--" + OverrunFlag})...)
	var stdout, stderr bytes.Buffer
	run.Stdout, run.Stderr, run.Dir = &stdout, &stderr, "/"
	if err := run.Run(); run.ProcessState == nil {
		return testJobResult{}, err
	}
	t := testJobResult{status: run.ProcessState.ExitCode()}
	t.stderr = strings.ReplaceAll(strings.TrimSpace(strings.ReplaceAll(stderr.String(), "stepmgr: ", "")), "\n", "; ")
	if json.Unmarshal(stdout.Bytes(), &t.record) != nil {
		t.record = nil
	}
	return t, nil
}

func (t testJobResult) judge(root, swap bool) (o outcome) {
	r := t.record
	if r == nil {
		o.summary = "it did not start"
		if root {
			o.add(TestJobFailed, "a job with --mem "+testLimit+" does not start: "+t.stderr, "stepmgr run -v --mem "+testLimit+" -- true")
		} else {
			o.add(TestJobSkipped, "a job with --mem "+testLimit+" does not start for this user: "+t.stderr, "sudo stepmgr doctor")
		}
		return o
	}
	o.summary = "it ended as " + string(r.State)
	status := shell("stepmgr", "status", r.Job)
	killed := t.status == api.ExitOutOfMemory
	switch {
	case killed && r.OOM == nil:
		o.add(TestJobInconclusive, "the test job was killed at its limit, but the kernel counts no OOM kills, so there is no verdict", migratePlan)
	case r.State == api.Completed && swap && slices.Contains(r.Unenforced, string(cgroup.Swap)):
		o.add(TestJobInconclusive, "the test job went on in swap, which this kernel does not account", addKernelArgument("swapaccount=1"))
	case r.State == api.Completed && allowsOverrun(r.Limits, swap):
		o.add(TestJobInconclusive, "the configuration's memory section lets a job with --mem "+testLimit+" use "+quantity.FormatSize(overrunBytes)+", which is all that the test job takes", status)
	case !killed || r.State != api.OutOfMemory || r.OOM.Kills == 0 || r.OOM.Cause == nil:
		o.add(TestJobFailed, fmt.Sprintf("a job that overran --mem %s ended as %s with status %d, not as out-of-memory", testLimit, r.State, t.status), status)
	case *r.OOM.Cause != oomd.JobLimit:
		o.add(TestJobInconclusive, fmt.Sprintf("the test job was OOM-killed, but the cause is given as %s, not as its own limit", *r.OOM.Cause), status)
	default:
		o.summary = fmt.Sprintf("OOM-killed by its limit of %s, and nothing is left (%s placement)", testLimit, r.Placement)
	}
	return o
}

func allowsOverrun(limits api.Limits, swap bool) bool {
	if limits.MemoryBytes == nil {
		return false
	}
	room := *limits.MemoryBytes
	if swap && limits.SwapBytes != nil {
		room += min(*limits.SwapBytes, overrunBytes)
	}
	return room >= overrunBytes
}

// awaitRemoval waits for the slice's cgroups to disappear. It returns one that remains, or
// "". It has to wait because a slow systemd may remove the slice a little after run has
// returned, and it polls because cgroup v1 sends no event for a removal.
func awaitRemoval(ctx context.Context, layout migrate.Layout, slice string) cgroup.Dir {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for _, u := range scanUnits(layout) {
		for u.name == slice && u.stillExists() {
			select {
			case <-time.After(50 * time.Millisecond):
			case <-ctx.Done():
				return u.dirs[0].dir
			}
		}
	}
	return ""
}
