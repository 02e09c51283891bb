//go:build guest

package suite

import (
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// withImage gives a user the image "busybox", and root the directory /opt/busybox that it is made of.
func withImage(t *testing.T, u user) {
	t.Helper()
	quietKernel(t)
	if !exists("/opt/busybox.tar") {
		mustSh(t, `mkdir -p /opt/busybox/bin; cd /opt/busybox; cp /bin/busybox bin; for name in sh dd sleep cat true touch; do ln -s busybox bin/$name; done; tar -cf ../busybox.tar .`)
	}
	u.login(t, "podman image exists busybox || podman import -q /opt/busybox.tar busybox").expect(t, 0)
	// That podman has left its pause process, and a job must neither use nor end it.
	t.Cleanup(func() { u.login(t, "podman rm -af -t0; podman system migrate").expect(t, 0) })
}

// asPodmanUsers leaves out rootless podman on cgroup v1, whose guest has a podman that is too old for --contain.
func asPodmanUsers(t *testing.T, test func(t *testing.T, u user)) {
	asRootAndMember(t, func(t *testing.T, u user) {
		withImage(t, u)
		if mode != "unified" && u.uid != 0 {
			u.login(t, "stepmgr run --contain podman run --rm busybox true").expect(t, 125, "permission denied")
			u.login(t, "podman run --rm busybox true").expect(t, 0)
			return
		}
		test(t, u)
	})
}

const overrunInContainer = "busybox dd if=/dev/zero of=/dev/null bs=300M count=1"

func TestContainersAreUnderTheJobsLimit(t *testing.T) {
	asPodmanUsers(t, func(t *testing.T, u user) {
		u.login(t, "stepmgr run --contain --mem 200M --report job.json -- podman run --rm "+overrunInContainer).expect(t, 137, "the job's memory limit of 200M")
		equal(t, "escaped", report(t, "job.json").Escaped, []api.Escape{})
		if mode == "unified" {
			u.login(t, "stepmgr run --contain --mem 600M -- podman run --rm -m 50m "+overrunInContainer).expect(t, 137, "of 50M on a cgroup inside the step (inner-limit)")
		}
		u.login(t, "stepmgr run --mem 200M -- podman run --rm "+overrunInContainer).expect(t, 0, "left the step", "libpod-", "--contain")
	})
}

func TestContainersEndWithTheJobAndLeaveOthersAlone(t *testing.T) {
	asPodmanUsers(t, func(t *testing.T, u user) {
		mustSh(t, "loginctl enable-linger "+u.name)
		t.Cleanup(func() { mustSh(t, "loginctl disable-linger "+u.name) })
		u.login(t, "podman run -d --network none --name outside busybox sleep 999").expect(t, 0)
		const traces = "nft list ruleset 2>/dev/null | grep 8080; iptables-save | grep 8080; ip -br link | grep veth; ls /run/netns 2>/dev/null; pgrep -xf 'sleep 600'; true"

		for _, crash := range []bool{false, true} {
			g := newGate(t)
			must(t, os.WriteFile("job.sh", []byte(`cd $(mktemp -d); echo seen >file
				printf 'FROM busybox\nRUN touch /built\n' >Containerfile; podman build -q -t built . >/dev/null
				podman run --rm --network none -v $PWD:/work built cat /built /work/file
				podman run -d --name server -p 8080:80 busybox sleep 600 >/dev/null
				cd - >/dev/null; echo >started; `+g.wait), 0o644))
			id := u.login(t, "rm -f started; stepmgr run --detach --contain --grace 1s sh -e job.sh").expect(t, 0).out()
			awaitFile(t, "started")
			contains(t, mustSh(t, "cat /proc/$(pgrep -xf 'sleep 600')/cgroup"), status(t, id).Cgroup)
			if crash {
				mustSh(t, "systemctl stop stepmgr.socket stepmgr.service")
			}
			g.open()
			mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
			if crash {
				awaitState(t, id, api.Completing)
				crashManager(t)
			}
			record := finalRecord(t, id)
			equal(t, "state and escapes", []any{record.State, record.Escaped}, []any{api.Completed, []api.Escape{}})
			contains(t, ok(t, "logs", id), "seen")
			equal(t, "traces on the node", mustSh(t, traces), "")
			equal(t, "containers afterwards", u.login(t, "podman ps -a --external --format '{{.Names}}'").expect(t, 0).out(), "outside")
			u.login(t, "podman exec outside true && podman run --rm --network none built cat /built && podman rmi built").expect(t, 0)
		}
	})
}

func TestContainersOfRuncAreTheSteps(t *testing.T) {
	withContainment(t)
	withImage(t, user{name: "root"})
	bundle := func(args string) {
		mustSh(t, `rm -f config.json; runc spec; jq '.root.path = "/opt/busybox" | .process.terminal = false | .process.args = ($args | split(" "))' --arg args '`+args+`' config.json >new; mv new config.json`)
	}
	for _, placed := range []string{"systemd", "direct"} {
		create := "stepmgr job create"
		if placed == "direct" {
			configure(t, "placement: direct\ndirect: {move_processes: true}")
			create = "systemd-run --quiet --scope --collect -p 'Delegate=cpu cpuacct cpuset io blkio memory devices pids' " + create
		}
		job := mustSh(t, create)
		bundle("dd if=/dev/zero of=/dev/null bs=300M count=1")
		// On cgroup v1 the count of kills goes with the container's cgroup, so runc must keep that.
		stepmgr("run", "--job", job, "--mem", "100M", "runc", "run", "--keep", "greedy").expect(t, 137, "the step's memory limit of 100M")
		bundle("sleep 600")
		step := ok(t, "run", "--job", job, "--detach", "--grace", "1s", "runc", "run", "idle")
		awaitSh(t, "pgrep -xf 'sleep 600'")
		ok(t, "cancel", step)
		sh(t, "pgrep -xf 'sleep 600'").expect(t, 1)
		equal(t, "escapes", status(t, step).Escapes, 0)
		mustSh(t, "runc delete greedy; runc delete -f idle; stepmgr cancel "+job)
	}
}

func TestContainersAndLoginsUnderSudo(t *testing.T) {
	withContainment(t)
	withImage(t, user{name: "root"})
	mustSh(t, "usermod -aG stepmgr alice; echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice")
	t.Cleanup(func() { mustSh(t, "gpasswd -d alice stepmgr; rm /etc/sudoers.d/alice") })
	const daemon = " --grace 1s --report job.json -- sudo -i sh -c 'sleep 600 >/dev/null 2>&1 &'"

	alice.login(t, "stepmgr run --contain"+daemon).expect(t, 0, "left the step", "session-", "was killed", "stepmgr-stay")
	sh(t, "pgrep -xf 'sleep 600'").expect(t, 1)

	includeStay(t)
	for _, flag := range []string{"", " --contain"} {
		alice.login(t, "stepmgr run"+flag+daemon).expect(t, 0, "straggler")
		equal(t, "escaped", report(t, "job.json").Escaped, []api.Escape{})
		sh(t, "pgrep -xf 'sleep 600'").expect(t, 1)
	}
	alice.login(t, "stepmgr run --contain --mem 200M -- sudo podman run --rm "+overrunInContainer).expect(t, 137, "the job's memory limit of 200M")
	alice.login(t, "stepmgr run --contain --grace 1s -- sudo podman run -d busybox sleep 600").expect(t, 0)
	equal(t, "root's containers afterwards", mustSh(t, "podman ps -aq --external"), "")
}

func TestContainersGuideForCIRunners(t *testing.T) {
	requires(t, "cgroup2") // The other guest's podman is too old.
	withQueue(t)
	enterScratch(t, "/srv")
	withImage(t, alice)
	const page = "guides/ci-runner.md"
	blocks := allFenced(t, page, "sh")
	mustSh(t, "set -e\n"+blocks[0])
	t.Cleanup(func() {
		mustSh(t, "rm /etc/stepmgr/stepmgr.d/ci.yaml /usr/local/bin/stepmgr-gitlab; gpasswd -d alice stepmgr; systemctl reload stepmgr")
	})

	must(t, os.WriteFile("ci.sh", []byte("touch /tmp/x; tmux new -d 'sleep 600'; podman run --rm "+overrunInContainer), 0o644))
	alice.login(t, blocks[1]).expect(t, 137, "the job's memory limit of 300M")

	must(t, os.WriteFile("/usr/local/bin/stepmgr-gitlab", []byte(fenced(t, page, "bash")), 0o755))
	printed := alice.login(t, `PATH=$PATH:/usr/local/bin; cd $(mktemp -d); trap 'rm -r $PWD' EXIT; echo '{"id": 4711}' >response
		export JOB_RESPONSE_FILE=$PWD/response BUILD_FAILURE_EXIT_CODE=11 SYSTEM_FAILURE_EXIT_CODE=12 BUILD_EXIT_CODE_FILE=$PWD/code
		stage() { echo "$2" >$1.sh; stepmgr-gitlab run $PWD/$1.sh $1; echo $1=$?; }
		CUSTOM_ENV_JOB_MEMORY=2G stepmgr-gitlab prepare; echo greedy=$?
		stage early true
		export CUSTOM_ENV_JOB_MEMORY=200M
		stepmgr-gitlab prepare >/dev/null && stepmgr-gitlab prepare >/dev/null; echo prepare=$?
		stage get_sources 'echo shared >/tmp/x'
		stage build_script 'podman run --rm `+overrunInContainer+`'; echo code=$(cat code)
		stage step_test 'exit 125'; echo code=$(cat code)
		stage after_script 'cat /tmp/x'
		stepmgr-gitlab cleanup; echo cleanup=$?`).expect(t, 0, "the job's memory limit of 200M")
	equal(t, "what the runner sees", strings.Join(strings.Fields(printed.out()), " "),
		"greedy=12 early=12 prepare=0 get_sources=0 build_script=11 code=137 step_test=11 code=125 shared after_script=0 cleanup=0")
	contains(t, ok(t, "why", "gitlab-4711"), "200M")
	expectNoLitter(t)
}
