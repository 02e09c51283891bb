//go:build guest

package suite

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func (u user) busctl(args string) result {
	return spawn(u.command("busctl", append([]string{"call", "org.stepmgr1", "/org/stepmgr1", "org.stepmgr1.Manager"}, strings.Fields(args)...)...)).wait()
}

func TestOneUserCannotTouchAnothersJob(t *testing.T) {
	withService(t)
	job := newJob(t, "--owner", "alice", "--mem", "64M", "--time", "1h")
	step := alice.stepmgr("run", "--job", job, "--detach", "sh", "-c", "exec sleep 600 # secret").expect(t, 0).out()
	his := spawn(bob.command("sleep", "600"))
	defer his.wait()
	defer his.Process.Kill() //nolint:errcheck // It runs until killed.
	pid := strconv.Itoa(his.Process.Pid)

	for _, args := range []string{"cancel " + job, "signal " + step + " KILL", "suspend " + step, "adopt " + job + " " + pid, "update " + job + " --mem 32M", "run --job " + job + " touch ran"} {
		bob.stepmgr(strings.Fields(args)...).expect(t, 125, "belongs to user 1001")
	}
	for _, args := range []string{"Cancel sa{sv} " + step + " 0", "Kill sia{sv} " + job + " 9 0", "Adopt sua{sv} " + job + " " + pid + " 0", "StartStep sasa{sv} " + job + " 1 true 0"} {
		bob.busctl(args).expect(t, 1, "belongs to user 1001")
	}
	bob.busctl("CreateJob sa{sv} his 0").expect(t, 1, "only root and the group stepmgr")
	path := strings.Trim(strings.TrimPrefix(bob.busctl("GetStep s "+step).out(), "o "), `"`)
	for _, seen := range []result{
		bob.stepmgr("status", "--json", job), bob.stepmgr("list"), bob.busctl("GetRecord s " + step),
		spawn(bob.command("busctl", "introspect", "org.stepmgr1", path)).wait(),
	} {
		if seen.expect(t, 0); !strings.Contains(seen.stdout, step) || strings.Contains(seen.stdout, "secret") {
			t.Fatalf("want the step without its command from %s", seen)
		}
	}
	contains(t, alice.stepmgr("status", step).out(), "secret")

	// The owner may use the job and lower its limits, but not loosen what root set.
	alice.stepmgr("update", job, "--mem", "48M").expect(t, 0)
	for _, args := range []string{"update " + job + " --mem 60M", "update " + job + ".main --time 0", "update " + job + " --grace 1h", "suspend " + job} {
		alice.stepmgr(strings.Fields(args)...).expect(t, 125, "only that user or root")
	}
	alice.stepmgr("adopt", job, pid).expect(t, 125, "is not yours")
	ok(t, "suspend", step)
	alice.stepmgr("resume", step).expect(t, 125, "suspended by somebody else")
	equal(t, "untouched", []any{status(t, step).State, exists("ran"), alive(his.Process.Pid)}, []any{api.Suspended, false, true})
	alice.stepmgr("cancel", job).expect(t, 0)
	if past := bob.stepmgr("history", "--job", job, "--csv").expect(t, 0); !strings.Contains(past.stdout, step) || strings.Contains(past.stdout, "secret") {
		t.Fatal(past)
	}
}

func (u user) inGroup(t testing.TB, group string) user {
	t.Helper()
	gid, err := strconv.ParseUint(mustSh(t, "getent group "+group+" | cut -d: -f3"), 10, 32)
	must(t, err)
	u.groups = []uint32{uint32(gid)}
	return u
}

func TestSlowGroupMembersUseTheSystemManager(t *testing.T) {
	withService(t)
	member := alice.inGroup(t, "stepmgr")
	job := member.stepmgr("job", "create", "--mem", "64M").expect(t, 0).out()
	contains(t, status(t, job).Cgroup, sliceOf(job))
	member.stepmgr("job", "create", "--owner", "bob").expect(t, 125, "only root")
	member.stepmgr("run", "--job", job, "sh", "-c", "stepmgr run -- sh -c 'echo $STEPMGR_STEP_ID $(id -u) >nested'").expect(t, 0)
	equal(t, "nested", awaitFile(t, "nested"), job+".1 1001")
	member.stepmgr("update", job, "--mem", "128M").expect(t, 0)
	ok(t, "update", job, "--mem", "32M")
	member.stepmgr("update", job, "--mem", "128M").expect(t, 125, "only that user or root")

	// Anyone else gets a manager of their own, and sees both.
	listing := bob.login(t, "own=$(stepmgr job create) && stepmgr list && stepmgr status "+job+" >/dev/null && stepmgr cancel $own").expect(t, 0).out()
	contains(t, listing, "\nu", "\n"+job+".main")
	member.stepmgr("cancel", job).expect(t, 0)
}

func TestDetachedStepRunsAsItsOwner(t *testing.T) {
	withService(t)
	mustSh(t, "echo 'carol:x:5001:5001::/home/carol:/bin/sh' >/var/lib/extrausers/passwd; printf 'carol:x:5001:\nlab:x:5002:carol\n' >/var/lib/extrausers/group")
	defer mustSh(t, ": >/var/lib/extrausers/passwd; : >/var/lib/extrausers/group")
	job := newJob(t, "--owner", "carol")
	t.Setenv("ROOTS_SECRET", "x")
	step := ok(t, "run", "--job", job, "--detach", "-o", "out", "sh", "-c",
		`id; cat /proc/self/oom_score_adj; echo $HOME ${ROOTS_SECRET-clean} ${NOTIFY_SOCKET-clean}; grep -E '^(CapEff|SigIgn|SigBlk|NoNewPrivs)' /proc/self/status | cut -f2; ls /proc/self/fd; ulimit -Sn; echo -500 2>/dev/null >/proc/self/oom_score_adj || echo refused`)
	stepmgr("wait", step).expect(t, 0)
	const zero = "0000000000000000"
	equal(t, "what it saw", strings.Fields(awaitFile(t, "out")), strings.Fields(
		"uid=5001(carol) gid=5001(carol) groups=5001(carol),5002(lab) 0 /home/carol clean clean "+zero+" "+zero+" "+zero+" 0 0 1 2 3 1024 refused"))
	equal(t, "owner of the output", mustSh(t, "stat -c %U out"), "carol")

	must(t, os.WriteFile("roots", []byte("precious\n"), 0o644))
	stepmgr("run", "--job", job, "--detach", "-o", "roots", "true").expect(t, 125, "permission denied")
	equal(t, "root's file", awaitFile(t, "roots"), "precious")
}
