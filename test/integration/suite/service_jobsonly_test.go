//go:build guest

package suite

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/cli/doctor"
)

// jobsOnlyPool keeps stand-ins 0 and 1 for jobs. Stand-in 2 is in the pool, and open to all.
const jobsOnlyPool = "gres:\n  - {name: gpu, files: '/dev/gpu[0-1]', jobs_only: true}\n  - {name: gpu, files: /dev/gpu2}\n"

// sliceFilters lists the device filters on user.slice and then those on system.slice.
func sliceFilters(t *testing.T) (ids []ebpf.ProgramID) {
	t.Helper()
	top := "/sys/fs/cgroup/"
	if mode == "hybrid" {
		top += "unified/"
	}
	for _, slice := range []string{"user.slice", "system.slice"} {
		dir, err := os.Open(top + slice)
		must(t, err)
		defer dir.Close()
		found, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCGroupDevice})
		must(t, err)
		for _, program := range found.Programs {
			ids = append(ids, program.ID)
		}
	}
	return ids
}

// openedOutside returns the stand-ins that a user can open in the test's own session, which is in user.slice.
func openedOutside(t *testing.T, u user) string {
	t.Helper()
	return spawn(u.command("sh", "-c", tryGPUs)).wait().expect(t, 0).out()
}

func awaitOpenedOutside(t *testing.T, u user, want string) {
	t.Helper()
	eventually(t, func() error {
		if have := openedOutside(t, u); have != want {
			return fmt.Errorf("want %s to open %s, have %s", u.name, want, have)
		}
		return nil
	})
}

// openedByService returns the stand-ins that a service of the system can open.
func openedByService(t *testing.T, flags, prefix string) string {
	t.Helper()
	return mustSh(t, fmt.Sprintf("echo '%s' | systemd-run --quiet --pipe --wait --collect %s %s sh", tryGPUs, flags, prefix))
}

func TestCoreJobsOnlyDevicesOpenOnlyInJobs(t *testing.T) {
	requires(t, "cgroup2")
	withService(t)
	withGPUs(t, jobsOnlyPool)
	job := newJob(t, "--owner", "alice", "--gres", "gpu@1")
	equal(t, "alice outside a job", openedOutside(t, alice), "2345")
	equal(t, "alice in her job", alice.stepmgr("run", "--job", job, "sh", "-c", tryGPUs).expect(t, 0).out(), "1345")
	equal(t, "a service of root", openedByService(t, "", ""), "012345")
	configure(t, strings.Replace(jobsOnlyPool, "true", "false", 1))
	equal(t, "switched off", openedOutside(t, alice), "012345")
	equal(t, "the filters", sliceFilters(t), nil)
}

func TestSlowJobsOnlyTellsPeopleFromDaemons(t *testing.T) {
	requires(t, "cgroup2")
	withService(t)
	withGPUs(t, jobsOnlyPool)
	job := newJob(t, "--owner", "alice", "--gres", "gpu@0")
	must(t, os.WriteFile("try", []byte(tryGPUs+"; echo"), 0o644))
	equal(t, "alice's login, her systemd and her job",
		alice.login(t, "sh try; systemd-run --user --quiet --pipe --wait sh $PWD/try; stepmgr run --job "+job+" sh try").expect(t, 0).out(), "2345\n2345\n0345")
	spawn(alice.command("head", "-c0", "/dev/gpu0")).wait().expect(t, 1, "Operation not permitted")
	equal(t, "root's session", mustSh(t, tryGPUs), "012345")
	equal(t, "a system user in a session", openedOutside(t, user{name: "daemon", uid: 1}), "2345")
	equal(t, "a service with User=alice", openedByService(t, "-p User=alice", ""), "2345")
	equal(t, "a service with DynamicUser", openedByService(t, "-p DynamicUser=yes", ""), "012345")
	for uid, want := range map[uint32]string{
		999: "012345", 1000: "2345", 61183: "2345", 61184: "012345", 65519: "012345", 65520: "2345", 65534: "012345", 65536: "2345", 3_000_000_000: "2345",
	} {
		equal(t, fmt.Sprint("a service of uid ", uid), openedByService(t, "", fmt.Sprintf("setpriv --reuid %d --regid 1001 --clear-groups", uid)), want)
	}
	// A set-uid helper of the driver makes the nodes, with the real uid of its caller.
	mustSh(t, "setpriv --ruid 1001 mknod node c 4 20 && test -c node")
}

func TestSlowJobsOnlyOutlastsRestartsUntilItIsUndone(t *testing.T) {
	requires(t, "cgroup2")
	withService(t)
	withGPUs(t, jobsOnlyPool)
	first := sliceFilters(t)
	equal(t, "one filter on each slice", len(first), 2)
	unchanged := func(after string) {
		t.Helper()
		equal(t, "alice after "+after, openedOutside(t, alice), "2345")
		equal(t, "the filters after "+after, sliceFilters(t), first)
	}
	for _, action := range []string{"daemon-reload", "daemon-reexec", "reload stepmgr", "stop stepmgr", "start stepmgr", "restart stepmgr"} {
		mustSh(t, "systemctl "+action)
		unchanged(action)
	}
	crashManager(t)
	ok(t, "run", "true")
	unchanged("kill -9")
	equal(t, "doctor's findings", doctorCodes(examine(t, 0), "jobs-only"), nil)

	rewrite := func(yaml string) { must(t, os.WriteFile(configFile, []byte(yaml), 0o644)) }
	rewrite("gres: [{name: gpu, files: '/dev/gpu[1-2]', jobs_only: true}]")
	doctorFinding(t, examine(t, 0), doctor.JobsOnlyNotApplied, "differ")
	mustSh(t, "systemctl reload stepmgr")
	equal(t, "with other devices", []any{openedOutside(t, alice), len(sliceFilters(t))}, []any{"0345", 2})

	mustSh(t, "systemctl stop stepmgr")
	rewrite(gpuPool)
	doctorFinding(t, examine(t, 0), doctor.JobsOnlyNotApplied, "no longer set")
	mustSh(t, "systemctl start stepmgr")
	equal(t, "switched off while the manager was down", []any{openedOutside(t, alice), len(sliceFilters(t))}, []any{"012345", 0})

	rewrite(jobsOnlyPool)
	mustSh(t, "systemctl reload stepmgr")
	alice.stepmgr("daemon", "--clean-up").expect(t, 125, "as root")
	equal(t, "switched on again", openedOutside(t, alice), "2345")
	mustSh(t, "dpkg --remove stepmgr")
	equal(t, "without the package", []any{openedOutside(t, alice), len(sliceFilters(t))}, []any{"012345", 0})
	mustSh(t, "dpkg -i "+debianPackage(t))
	equal(t, "installed again", openedOutside(t, alice), "2345")
}

func TestSlowJobsOnlyCoversLateDevices(t *testing.T) {
	requires(t, "cgroup2")
	withService(t)
	withNVIDIACards(t, "")
	t.Cleanup(func() { mustSh(t, "rm -rf /dev/late") })
	mustSh(t, "rm /dev/nvidia1")
	configure(t, "gres: [{name: gpu, detect: true, jobs_only: true}, {name: fpga, files: /dev/late/cards/0, jobs_only: true}]")
	equal(t, "with two of three cards", openedOutside(t, alice), "1345")
	mustSh(t, "mknod /dev/nvidia1 c 4 21")
	awaitOpenedOutside(t, alice, "345")
	mustSh(t, "mkdir -p /dev/late/cards; mknod /dev/late/cards/0 c 4 24")
	awaitOpenedOutside(t, alice, "35")
	ok(t, "daemon", "--reload") // It waits for a change that is under way.
	equal(t, "the filters", len(sliceFilters(t)), 2)
}

func TestSlowJobsOnlySplitsALargePool(t *testing.T) {
	requires(t, "cgroup2")
	withService(t)
	t.Cleanup(func() { mustSh(t, "rm -r /dev/many") })
	must(t, os.Mkdir("/dev/many", 0o755))
	for n := range 900 {
		// No driver has this major, which is set aside for local use.
		must(t, unix.Mknod(fmt.Sprint("/dev/many/", n), unix.S_IFCHR, int(unix.Mkdev(60, uint32(n)))))
	}
	withGPUs(t, "gres: [{name: fpga, files: ['/dev/many/[0-899]', /dev/gpu3], jobs_only: true}]")
	equal(t, "with three filters on each slice", []any{openedOutside(t, alice), len(sliceFilters(t))}, []any{"01245", 6})
	configure(t, jobsOnlyPool)
	equal(t, "with a small pool again", []any{openedOutside(t, alice), len(sliceFilters(t))}, []any{"2345", 2})
}

func TestSlowJobsOnlyWarnsWhereItCannotWork(t *testing.T) {
	withService(t)
	withGPUs(t, jobsOnlyPool)
	cause := "only cgroup v1"
	if !lacks("cgroup2") {
		equal(t, "warnings where it works", stepmgr("daemon", "--check").expect(t, 0).stderr, "")
		cause = "placement: direct"
		configure(t, jobsOnlyPool+"placement: direct\n")
	}
	equal(t, "alice outside a job", openedOutside(t, alice), "012345")
	stepmgr("daemon", "--check").expect(t, 0, "jobs_only has no effect", cause)
	doctorFinding(t, examine(t, 0), doctor.JobsOnlyImpossible, cause)
	eventually(t, func() error {
		if r := sh(t, "journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID stepmgr) | grep 'jobs_only has no effect.*"+cause+"'"); r.status != 0 {
			return fmt.Errorf("no warning in the log: %s", r)
		}
		return nil
	})
	alice.stepmgr("daemon", "--check", "--config", configFile).expect(t, 0, "jobs_only has no effect", "a user's own manager")
	sh(t, "unshare --mount sh -c 'mount -t tmpfs none /run/systemd && stepmgr daemon --check'").expect(t, 0, "jobs_only has no effect", "no systemd")
	ok(t, "daemon", "--clean-up")
}
