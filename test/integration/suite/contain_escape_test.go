//go:build guest

package suite

import (
	"fmt"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// leaves is a script whose child gets a scope of its own, forks a daemon there, and exits.
const leaves = "systemd-run --quiet --scope --collect --unit elsewhere sh -c 'setsid sleep 600 >/dev/null 2>&1 & echo $! >daemon'"

func TestCoreNoEscapeIsSilent(t *testing.T) {
	withContainment(t)
	stepmgr("run", "--report", "quiet.json", "sh", "-c", "stepmgr run -- true; systemctl daemon-reload").expect(t, 0)
	equal(t, "a job that stays", report(t, "quiet.json").Escaped, []api.Escape{})

	stepmgr("run", "--id", "open", "sh", "-c", leaves).expect(t, 0, "1 process left the step", "to /system.slice/elsewhere.scope", "--contain")
	daemon := awaitPID(t, "daemon")
	// On cgroup v1 it is still in the step's cpuset, which systemd does not touch.
	if equal(t, "alive without --contain", alive(daemon), mode == "unified"); mode == "unified" {
		must(t, syscall.Kill(daemon, syscall.SIGKILL))
	}
	awaitSh(t, "rm -f daemon; ! systemctl --quiet is-active elsewhere.scope")
	contains(t, ok(t, "why", "open"), "systemd-run", "elsewhere.scope", "give the job --contain")
	equal(t, "what another user sees", decode[api.Record](t, bob.stepmgr("status", "--json", "open").out()).Escaped, nil)

	// This one leaves, and forks, while no manager runs.
	g := newGate(t)
	step := startScript(t, "", api.Limits{Contain: new(true)}, g.wait+"; "+leaves)
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
	g.open()
	daemon = awaitPID(t, "daemon")
	awaitGone(t, step.Pids[0])
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	record := finalRecord(t, step.ID)
	equal(t, "alive once the job is final", alive(daemon), false)
	equal(t, "escapes", record.Escapes, 1)
	equal(t, "where it went", record.Escaped[0].Cgroup, "/system.slice/elsewhere.scope")
}

func TestSlowAFullRingIsNotRecordedAsNoEscape(t *testing.T) {
	requires(t, "user-limits")
	withContainment(t)
	g := newGate(t)
	quiet := startScript(t, "", api.Limits{}, "exec sleep 600")
	noisy := startScript(t, "", api.Limits{Delegate: new(true)}, g.wait+"; for i in $(seq 3000); do echo $$ >/sys/fs/cgroup/a/cgroup.procs || mkdir /sys/fs/cgroup/a; done")
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
	g.open()
	awaitGone(t, noisy.Pids[0])
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	ok(t, "cancel", quiet.ID)
	equal(t, "a step that ran meanwhile", status(t, quiet.ID).Escaped, nil)
	ok(t, "run", "--report", "later.json", "true")
	equal(t, "a later step", report(t, "later.json").Escaped, []api.Escape{})
}

// bornElsewhere forks a child straight into a cgroup, as crun does.
func bornElsewhere(dir string) error {
	cgroup, err := os.Open(dir)
	if err != nil {
		return err
	}
	pid, err := syscall.ForkExec("/bin/sleep", []string{"sleep", "600"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(cgroup.Fd())}})
	fmt.Println(pid)
	return err
}

func TestProcessThatIsBornOutsideHasEscaped(t *testing.T) {
	requires(t, "cgroup2")
	withContainment(t)
	dir := map[bool]string{true: "/sys/fs/cgroup/nursery", false: "/sys/fs/cgroup/unified/nursery"}[mode == "unified"]
	must(t, os.Mkdir(dir, 0o755))
	defer os.Remove(dir)
	stepmgr(append([]string{"run", "--private-tmp"}, workload(t, "born-elsewhere", dir)...)...).expect(t, 0, "to /nursery", "was killed")
	equal(t, "what is left there", mustSh(t, "cat "+dir+"/cgroup.procs"), "")
}

// inPane is a script that runs a command in a pane of tmux, and waits for it.
func inPane(command string) string {
	return "cat >pane.sh <<'EOF'\n" + command + "\ntmux wait-for -S done\nexec sleep 600\nEOF\ntmux new -d 'sh pane.sh'; tmux wait-for done"
}

func TestSlowTmuxStaysInsideOrIsNamed(t *testing.T) {
	requires(t, "make-and-parallel") // The same image has tmux.
	asRootAndMember(t, func(t *testing.T, u user) {
		withGPUs(t, gpuPool)
		must(t, os.WriteFile("job.sh", []byte(inPane("echo $$ >pid; sleep 1; echo $("+tryGPUs+") >gpus")), 0o644))
		r := u.login(t, "stepmgr run --contain --gres gpu:1 --report inside.json sh job.sh").expect(t, 0)
		equal(t, "the GPUs that the pane opens", awaitFile(t, "gpus"), "045")
		equal(t, "escaped", report(t, "inside.json").Escaped, []api.Escape{})
		equal(t, "alive after "+r.stderr, alive(awaitPID(t, "pid")), false)

		u.login(t, "stepmgr run sh job.sh; kill $(cat pid) 2>/dev/null; true").expect(t, 0, "left the step", "tmux-spawn", "--contain")
	})
}

func TestSlowUsersOwnManagerNoticesANewScope(t *testing.T) {
	requires(t, "user-limits")
	onDemand(t)
	must(t, os.WriteFile("job.sh", []byte(`systemd-run --user --quiet --scope --unit elsewhere sh -c 'until stepmgr status $STEPMGR_JOB_ID | grep -q "left the step"; do sleep 0.2; done'; true`), 0o644))
	bob.login(t, "stepmgr run --report stayed.json true; stepmgr run --time 60s --report left.json sh job.sh").expect(t, 0, "1 process left the step")
	equal(t, "a job of which nothing is known", report(t, "stayed.json").Escaped, nil)
	equal(t, "where it went", path.Base(report(t, "left.json").Escaped[0].Cgroup), "elsewhere.scope")
}

func TestASiteCanContainEveryJob(t *testing.T) {
	withQueue(t)
	enterScratch(t, "/srv")
	configure(t, "defaults: {contain: true, private_tmp: 64M}")
	member := alice.inGroup(t, "stepmgr")
	equal(t, "the size of /tmp", member.stepmgr("run", "sh", "-c", "df --output=size /tmp | tail -1").expect(t, 0).out(), "65536")
	id := member.submit(t, "", "touch /tmp/x; cat /proc/self/cgroup >where")
	expectEnd(t, api.Completed, id)
	equal(t, "contained", status(t, id).Limits.Contain, new(true))
	member.stepmgr("run", "--private-tmp=false", "--report", "plain.json", "true").expect(t, 0)
	equal(t, "a job that opts out", strings.Contains(asJSON(report(t, "plain.json").Limits), "contain"), false)
	expectNoLitter(t)
}
