//go:build guest

package suite

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

// forkIdle starts a child that nobody reaps before the test ends.
func forkIdle(t *testing.T) int {
	t.Helper()
	child := exec.Command("sleep", "600")
	must(t, child.Start())
	t.Cleanup(func() {
		_ = child.Process.Kill() // Most have been killed by then.
		_ = child.Wait()
	})
	return child.Process.Pid
}

func TestEncloseOverTheBus(t *testing.T) {
	withService(t)
	job, conn := newJob(t, "--owner", "alice"), systemBus(t)
	first, second, other := forkIdle(t), forkIdle(t), forkIdle(t)
	enclose := func(name string, pid int, o options) error {
		return callManager(conn, "Enclose", job, name, []uint32{uint32(pid)}, o).Err
	}
	for _, pid := range []int{first, first, second} {
		must(t, enclose("0", pid, options{"MemoryMax": uint64(64 << 20)}))
	}
	step := status(t, job+".0")
	equal(t, "tasks and memory", []any{step.Pids, step.Limits.MemoryBytes}, []any{[]int{first, second}, 64 << 20})
	contains(t, mustSh(t, fmt.Sprintf("cat /proc/%d/cgroup", second)), step.Cgroup)
	equal(t, "a step of stepmgr's own", ok(t, "run", "--job", job, "--detach", "--", "true"), job+".run0")

	for want, err := range map[string]error{
		"Exists":          enclose("0", other, options{"Supervisor": uint32(first)}),
		"WrongState":      enclose("1", first, options{}),
		"InvalidArgument": enclose("main", other, options{}),
		"AccessDenied":    enclose("1", 1, options{}),
		"NoSuchProcess":   enclose("1", other, options{"Supervisor": uint32(1 << 30)}),
	} {
		equal(t, "the refusal", errorName(err), "org.stepmgr1.Error."+want)
	}
	for _, call := range [][]string{{"End", "saua{sv}", step.ID, "0", "0"}, {"Enclose", "ssaua{sv}", job, "1", "0", "0"}} {
		args := append([]string{"call", "org.stepmgr1", "/org/stepmgr1", "org.stepmgr1.Manager"}, call...)
		spawn(alice.command("busctl", args...)).wait().expect(t, 1, "only the creator")
	}

	for range 2 {
		must(t, callManager(conn, "End", step.ID, []uint32{0, 3 << 8}, options{}).Err)
	}
	step = status(t, step.ID)
	equal(t, "the end", []any{step.State, step.ExitCode, step.Stragglers}, []any{api.StateFailed, 3, 2})
	must(t, callManager(conn, "End", job, []uint32{0}, options{}).Err)
	equal(t, "the job", status(t, job).State, api.Completed)
}

func TestEnclosedStepsOutliveTheManagerAndNotTheirSupervisor(t *testing.T) {
	withService(t)
	job := newJob(t, "--stuck-after", "2s")
	supervisor, task := forkIdle(t), forkIdle(t)
	for _, spec := range []api.Enclosure{{Name: "0", PIDs: []int{forkIdle(t)}, Supervisor: supervisor}, {Name: "1", PIDs: []int{task}}} {
		spec.Job.ID = job
		_, err := client.System().Enclose(t.Context(), spec)
		must(t, err)
	}
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
	must(t, syscall.Kill(supervisor, syscall.SIGKILL))
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	equal(t, "without its supervisor", finalRecord(t, job+".0").Ending.Cause, api.EndClientGone)
	equal(t, "the other step", status(t, job+".1").State, api.Running)

	// Its supervisor, this test, neither reaps the task nor reports it.
	must(t, syscall.Kill(task, syscall.SIGUSR1))
	step := finalRecord(t, job+".1")
	equal(t, "with a silent supervisor", []any{step.State, step.Signal}, []any{api.StateFailed, syscall.SIGUSR1})
}
