//go:build guest

package suite

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSlowLoginLandsInTheJobAndEndsWithIt(t *testing.T) {
	withService(t)
	withGPUs(t, gpuPool)
	mustSh(t, "cp /etc/pam.d/sshd sshd; echo '@include stepmgr' >>/etc/pam.d/sshd; usermod -aG stepmgr-login bob")
	t.Cleanup(func() {
		mustSh(t, "cp sshd /etc/pam.d/sshd; gpasswd -d bob stepmgr-login; rm -f ~alice/.pam_environment")
	})
	here, err := os.Getwd()
	must(t, err)
	alice.login(t, "touch ran").expect(t, 255, "user alice has no running job")

	older := newJob(t, "--owner", "alice", "--gres", "gpu")
	job := newJob(t, "--owner", "alice", "--gres", "gpu", "--cpus", "1")
	newJob(t, "--owner", "bob")
	// Where pam_env reads this file, it must not steer the adoption.
	must(t, os.WriteFile("/home/alice/.pam_environment", []byte("PAM_USER=bob\nPAM_TYPE=close_session\n"), 0o644))
	session := spawn(exec.Command("ssh", "alice@localhost", "cd "+here+"; test -S $XDG_RUNTIME_DIR/bus && { "+tryGPUs+"; echo \" $(nproc)\"; } >seen; setsid sleep 600 & echo $! >pid; wait"))
	equal(t, "its GPUs and CPUs", awaitFile(t, "seen"), "145 1")
	pid := awaitPID(t, "pid")
	contains(t, mustSh(t, "cat /proc/$(cat pid)/cgroup"), status(t, job+".extern").Cgroup)
	ok(t, "cancel", job)
	equal(t, "after the job", []any{session.wait().status != 0, alive(pid), status(t, job+".extern").State}, []any{true, false, api.Cancelled})
	equal(t, "the next login", alice.login(t, tryGPUs).expect(t, 0).out(), "045")
	ok(t, "suspend", older)
	alice.login(t, "touch ran").expect(t, 255, "no running job")
	ok(t, "resume", older)

	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
	alice.login(t, "touch ran").expect(t, 255, "login refused")
	for _, exempt := range []user{{name: "root"}, bob} {
		equal(t, exempt.name+" with stepmgr down", exempt.login(t, tryGPUs).expect(t, 0).out(), "012345")
	}
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	equal(t, "ran", exists("ran"), false)

	contains(t, mustSh(t, "sh -c 'stepmgr adopt --user alice $$ && cat /proc/self/cgroup'"), status(t, older+".extern").Cgroup)
	stepmgr("adopt", "--user", "nobody", "1").expect(t, 125, "user nobody has no running job")
}
