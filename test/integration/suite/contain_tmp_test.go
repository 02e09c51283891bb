//go:build guest

package suite

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/private"
)

// expectNoLitter checks the node's own directories and IPC objects for what the tests' jobs have made.
func expectNoLitter(t *testing.T) {
	t.Helper()
	equal(t, "files on the node", sh(t, "ls -d {/tmp,/var/tmp,/dev/shm,/dev/mqueue}/x").out(), "")
	equal(t, "IPC objects on the node", mustSh(t, "tail -qn+2 /proc/sysvipc/*"), "")
}

func TestCorePrivateTmpIsSharedByStepsAndGoesWithTheJob(t *testing.T) {
	asRootAndMember(t, func(t *testing.T, u user) {
		job := u.stepmgr("job", "create", "--private-tmp").expect(t, 0).out()
		first := u.stepmgr("run", "--job", job, "--detach", "sh", "-ec", "for d in /tmp /var/tmp /dev/shm; do echo $d >$d/x; done; touch /dev/mqueue/x; ipcmk -M 16M; ipcmk -Q").expect(t, 0)
		equal(t, "warnings", first.stderr, "")
		expectEnd(t, api.Completed, first.out())
		expectNoLitter(t)
		crashManager(t)

		second := u.stepmgr("run", "--job", job, "sh", "-ec", "cd /tmp; cat x; stepmgr run -- cat /var/tmp/x /dev/shm/x; ls /dev/mqueue; tail -qn+2 /proc/sysvipc/* | wc -l; id -un")
		equal(t, "what an attached step sees", strings.Fields(second.expect(t, 0).out()), []string{"/tmp", "/var/tmp", "/dev/shm", "x", "2", u.name})
		equal(t, "warnings", second.stderr, "")
		u.stepmgr("run", "--private-tmp", "sh", "-c", "test -e /tmp/x").expect(t, 1)
		u.stepmgr("job", "finish", job).expect(t, 0)
		equal(t, "directories when the job is final", private.ListDirs(), nil)
		expectNoLitter(t)
	})
}

func TestPrivateTmpIsBoundedAndKeepsItsMountsToItself(t *testing.T) {
	withContainment(t)
	stepmgr("run", "--private-tmp=4M", "sh", "-c", "for d in /tmp /var/tmp /dev/shm; do head -c 1500K /dev/zero >$d/x || exit 7; done").expect(t, 7, "No space left")
	stepmgr("run", "--private-tmp=1M", "sh", "-c", "cd /tmp; seq 400 | xargs touch").expect(t, 123, "No space left")

	mustSh(t, "mkdir later ours auto")
	here, _ := os.Getwd()
	job := newJob(t, "--private-tmp")
	mustSh(t, "mount -t tmpfs none later; echo mounted >later/file; systemd-mount -q --automount=yes -t tmpfs tmpfs "+here+"/auto")
	t.Cleanup(func() { mustSh(t, "umount later; systemd-umount -q "+here+"/auto") })
	equal(t, "later mounts in the job", ok(t, "run", "--job", job, "sh", "-ec", "cat later/file; stat -fc %T auto/.; mount -t tmpfs none ours; touch ours/file"), "mounted\ntmpfs")
	equal(t, "the job's mount on the node", exists("ours/file"), false)

	// The job's limits on IPC are the node's.
	lowerSysctl(t, "kernel/msgmnb", "9999")
	equal(t, "msgmnb", ok(t, "run", "--private-tmp", "cat", "/proc/sys/kernel/msgmnb"), "9999")
}

func TestPrivateTmpIsRefusedClearlyWhereItCannotWork(t *testing.T) {
	withContainment(t)
	for _, command := range []string{"run", "run --detach", "run --queue", "submit"} {
		sh(t, "cd /var/tmp; stepmgr "+command+" --contain true").expect(t, 125, `the working directory "/var/tmp" is in the node's /var/tmp`)
	}
	stepmgr("run", "--private-tmp", "/tmp/build.sh").expect(t, 125, "move it elsewhere")
	stepmgr("run", "--private-tmp", "10G", "true").expect(t, 125, "--private-tmp=10G")
	stepmgr("run", "--private-tmp=lots", "true").expect(t, 125, "is not a size")
	stepmgr("submit", "--private-tmp", "-o", "/tmp/%j.log", "true").expect(t, 125, "would be in the job's own /tmp")
	equal(t, "a TMPDIR that the job lacks", mustSh(t, "TMPDIR=/tmp/user/0 stepmgr run --private-tmp -- sh -c 'dirname $(mktemp)'"), "/tmp")
	stepmgr("run", "--job", newJob(t), "--private-tmp", "true").expect(t, 125, "give the flag when the job is created")

	job := newJob(t, "--private-tmp")
	sleeper := fmt.Sprint(forkIdle(t))
	stepmgr("adopt", job+".main", sleeper).expect(t, 125, "cannot be given")
	ok(t, "adopt", job, sleeper)
	equal(t, "what an adopted process lacks", status(t, job+".extern").Unenforced, []string{"private-tmp"})

	bob.login(t, "stepmgr run --private-tmp touch ran").expect(t, 125, "this manager may not make mounts")
	bob.login(t, "stepmgr submit --contain touch ran").expect(t, 125, "only root can make mounts")
	bob.login(t, "stepmgr run --best-effort --private-tmp --report own.json true").expect(t, 0, "running without it")
	equal(t, "what a user's own job lacks", report(t, "own.json").Unenforced, []string{"private-tmp"})
	equal(t, "ran", exists("ran"), false)
}

func TestRelayedTasksHaveTheCallersFilesAndSignals(t *testing.T) {
	asRootAndMember(t, func(t *testing.T, u user) {
		r := u.login(t, `umask 027; ulimit -n 333
			echo typed | stepmgr run --private-tmp -- sh -c 'cat; echo $(umask) $(ulimit -n) $PWD; echo error >&2; echo more >&7; ls /proc/$$/fd; exit 9' 7>extra`)
		here, _ := os.Getwd()
		equal(t, "what it printed", strings.Fields(r.expect(t, 9, "error").out()), []string{"typed", "0027", "333", here, "0", "1", "2", "7"})
		equal(t, "descriptor 7", awaitFile(t, "extra"), "more")
		u.stepmgr("run", "--private-tmp", "no-such-command").expect(t, 127, "command not found")
		equal(t, "ranks", len(strings.Fields(u.stepmgr("run", "--queue", "--private-tmp", "-n", "3", "sh", "-c", "echo $STEPMGR_TASK_ID").expect(t, 0).out())), 3)

		waiting := func(id string) *process {
			run := spawn(u.command(binary, "run", "--id", id, "--private-tmp", "sh", "-c", "trap 'echo got >usr1' USR1; echo >"+id+"; while :; do sleep 600 & wait; done"))
			awaitFile(t, id)
			return run
		}
		run := waiting("signalled")
		must(t, run.Process.Signal(syscall.SIGUSR1))
		awaitFile(t, "usr1")
		must(t, run.Process.Signal(syscall.SIGTERM))
		run.wait().expect(t, 143, "cancelled")
		run = waiting("killed")
		must(t, run.Process.Kill())
		run.wait()
		equal(t, "why it ended", finalRecord(t, "killed").Ending.Cause, api.EndClientGone)
	})
}

func TestRemovalOfPrivateTmpHarmsNobody(t *testing.T) {
	withContainment(t)
	mustSh(t, "mkdir -m 777 bobs mounted; echo precious | tee bobs/file >mounted/file; chmod 666 bobs/file; chown -R bob bobs")
	job := ok(t, "job", "create", "--owner", "alice", "--private-tmp")
	alice.stepmgr("run", "--job", job, "sh", "-ec", `
		ln -s $PWD/bobs $PWD/bobs/file /home/bob /var/tmp/; ln -s / /tmp/x; mkdir /var/tmp/point
		cd /tmp; mkdir -p $(printf 'd/%.0s' $(seq 1500)); chmod 0 d`).expect(t, 0)
	// Nothing that a job may do mounts on the node, so root stands in for that.
	onDisk := private.ListDirs()[1]
	mustSh(t, "mount --bind mounted "+onDisk+"/files/point")
	ok(t, "job", "finish", job)
	equal(t, "what is left", mustSh(t, "ls "+onDisk+"/*"), "point")
	equal(t, "the other users' files", mustSh(t, "cat bobs/file mounted/file; ls -d /home/bob/.ssh"), "precious\nprecious\n/home/bob/.ssh")

	// The next manager removes the rest, and no directory that a user has named like ours.
	mustSh(t, "umount "+onDisk+"/*/point; install -d -m 700 -o bob /tmp/stepmgr-private-bobs; ln -s $PWD/bobs /tmp/stepmgr-private-link; systemctl restart stepmgr")
	awaitClean(t)
	mustSh(t, "cat bobs/file; rmdir /tmp/stepmgr-private-bobs; rm /tmp/stepmgr-private-link")
}

// makeManyFiles makes a quarter of a million files, faster than a shell can.
func makeManyFiles(prefix string) error {
	for i := range 250_000 {
		if err := unix.Mknod(fmt.Sprint(prefix, i), unix.S_IFREG|0o600, 0); err != nil {
			return err
		}
	}
	return nil
}
