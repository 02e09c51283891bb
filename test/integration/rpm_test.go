//go:build integration

package integration

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/compat/released"
	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

const (
	// nextVersion is that of a second rpm of the checkout. An upgrade runs the
	// removal scripts of the old package, so only a second upgrade tries the checkout's.
	nextVersion = "0.0.1"

	releasedRPM = "/opt/rpms/stepmgr-" + released.Version + "-1.x86_64.rpm"
	currentRPM  = "/opt/rpms/stepmgr-" + payload.Version + "-1.x86_64.rpm"
	nextRPM     = "/opt/rpms/stepmgr-" + nextVersion + "-1.x86_64.rpm"

	showService = "echo $(systemctl is-enabled stepmgr.socket stepmgr.service; systemctl is-active stepmgr.socket stepmgr.service)"
	// findFiles lists what bears the name, apart from the test's own files.
	findFiles = "find /etc /usr /var /sys/fs/bpf -iname '*stepmgr*' -prune | sort"
)

// TestSlowRPM gives the rpm to Debian's build of rpm, in a Debian guest. Its parts
// share the machine, and each begins where the one before has ended.
func TestSlowRPM(t *testing.T) {
	t.Parallel()
	rpms := buildRPMs(t)
	m := startGuest(t, vm.Trixie)
	if err := m.Install(t.Context(), "rpm"); err != nil {
		t.Fatal(err)
	}
	if err := m.Copy(t.Context(), rpms, "/opt/rpms"); err != nil {
		t.Fatal(err)
	}
	t.Log(mustRun(t, m, "rm "+payload.Program+" && rpm --version"))

	part := func(name string, check func(rpmNode)) {
		t.Run(name, func(t *testing.T) { check(rpmNode{upgradedNode{t, m}}) })
	}
	part("install", rpmNode.checkInstallation)
	part("marks", rpmNode.checkMarks)
	part("erase", rpmNode.checkErasure)
	part("upgrade", rpmNode.checkUpgrades)
	part("erase-with-a-live-step", rpmNode.checkErasureSparesSteps)
}

// buildRPMs returns a directory with the release's rpm and two of the checkout.
func buildRPMs(t *testing.T) string {
	dir := t.TempDir()
	for _, version := range []string{payload.Version, nextVersion} {
		if err := build.Pack(t.Context(), "rpm", version, dir); err != nil {
			t.Fatal(err)
		}
	}
	source, err := released.Source(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	program, err := released.Program(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	pack := exec.CommandContext(t.Context(), filepath.Join(source, "scripts/package"), program, released.Version, "amd64", "rpm", dir)
	if out, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("package the release: %v\n%s", err, out)
	}
	return dir
}

// An rpmNode is a guest on which rpm manages stepmgr.
type rpmNode struct{ upgradedNode }

// transact runs rpm, and returns what it and the package's scripts have printed.
func (n rpmNode) transact(arguments string) string {
	n.t.Helper()
	// rpm knows of no other package here, not even the one that has /bin/sh.
	printed := n.run("rpm --nodeps " + arguments)
	// A script that fails after the files have changed only makes rpm warn.
	if strings.Contains(printed, "scriptlet failed") {
		n.t.Fatalf("rpm %s: %s", arguments, printed)
	}
	return printed
}

func (n rpmNode) expectPrinted(printed string, phrases ...string) {
	n.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(printed, phrase) {
			n.t.Errorf("want %q in\n%s", phrase, printed)
		}
	}
}

func (n rpmNode) checkInstallation() {
	if printed := n.transact("--install " + currentRPM); printed != "" {
		n.t.Errorf("the installation printed\n%s", printed)
	}
	n.expect(showService, "enabled enabled active active")
	n.expect("getent group stepmgr stepmgr-login | cut -d: -f1", "stepmgr\nstepmgr-login")
	n.expect("stepmgr run --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1 2>/dev/null || echo $?", "137")
	n.expect("/usr/lib/stepmgr/slurm-commands/srun echo hello", "hello")
	n.expect("rpm --verify --nodeps stepmgr", "")
}

func (n rpmNode) checkMarks() {
	documents := n.run("find /usr/share/doc/stepmgr /usr/share/man/man?/stepmgr* -type f | sort")
	n.expectPrinted(documents, "/usr/share/doc/stepmgr/guides/gpu-machine.md", "/usr/share/man/man5/stepmgr.yaml.5.gz")
	n.expect("rpm -qd stepmgr | sort", documents)
	n.expect("rpm -qL stepmgr", "/usr/share/licenses/stepmgr/LICENSE")
	n.expect("grep -om1 'Apache License' $(rpm -qL stepmgr)", "Apache License")
	n.expect("rpm -qc stepmgr | sort", "/etc/pam.d/stepmgr\n/etc/pam.d/stepmgr-stay\n/etc/stepmgr/stepmgr.yaml")
	// "cn" stands for %config(noreplace).
	n.expect(`rpm -q --qf '[%{FILEFLAGS:fflags} %{FILENAMES}\n]' stepmgr | grep -c '^cn /etc/'`, "3")
	// The package owns all that is in a directory of its name, and that directory.
	n.expect("rpm -ql stepmgr >/root/owned; find /etc /usr -path '*/stepmgr' -o -path '*/stepmgr/*' | grep -vxFf /root/owned || true", "")
}

func (n rpmNode) checkErasure() {
	// The manual gives both forms. If either were left, not even root could log in.
	n.run(`cp -r /etc/pam.d /root/pam.d
		echo '@include stepmgr' >>/etc/pam.d/sshd
		printf '%s include stepmgr\n' account session >>/etc/pam.d/su
		sed -i '/^session.*pam_systemd\.so/i session include stepmgr-stay' /etc/pam.d/common-session`)
	n.expectPrinted(n.transact("--erase stepmgr"), "included stepmgr from /etc/pam.d/sshd", "included stepmgr-stay from /etc/pam.d/common-session")
	n.expect("diff -r -x 'stepmgr*' /root/pam.d /etc/pam.d", "")
	n.expect("ssh -n root@localhost echo in", "in")

	n.expect(showService, "not-found not-found inactive inactive")
	n.expect("pgrep -a stepmgr || true", "")
	n.expect(findFiles, "/var/lib/stepmgr") // It holds the history.
	n.expect("find /usr/share/fish -name vendor_completions.d", "")
	n.run("rm -r /var/lib/stepmgr /run/stepmgr")
}

func (n rpmNode) checkUpgrades() {
	n.transact("--install " + releasedRPM)
	n.run(`printf 'defaults:\n  grace: 7s\n' >>/etc/stepmgr/stepmgr.yaml
		cp /etc/stepmgr/stepmgr.yaml /root/edited.yaml
		stepmgr run --id failed -- sh -c 'exit 3' || true
		mkfifo /root/gate
		stepmgr run --detach --id live -- sh -c 'read line </root/gate; exit 4'`)
	history := decode[[]rawRecord](n.t, n.run("stepmgr history --json"))
	n.expectStates(history, "failed.main:failed")

	// If the package's own configuration file has changed since, rpm tells of an .rpmnew.
	n.t.Log(n.upgrade(currentRPM, payload.Version, history))
	if printed := n.upgrade(nextRPM, nextVersion, history); printed != "" {
		n.t.Errorf("the upgrade printed\n%s", printed)
	}
	n.run("echo >/root/gate")
	n.expectEnd("live", api.StateFailed, api.EndExit, 4)
	n.expect("journalctl -q -p err -u stepmgr", "")

	n.run("systemctl disable --now stepmgr.socket stepmgr.service")
	n.transact("--reinstall " + nextRPM)
	n.expect(showService, "disabled disabled inactive inactive")
	n.run("systemctl enable --now stepmgr.service")
}

// upgrade installs a later rpm, checks that nothing is lost, and returns what rpm has printed.
func (n rpmNode) upgrade(file, version string, history []rawRecord) string {
	const showManager = "systemctl show --value -p MainPID stepmgr"
	oldManager := n.run(showManager)
	printed := n.transact("--upgrade " + file)
	n.expect("rpm -q stepmgr", "stepmgr-"+version+"-1.x86_64")
	n.expect(showService, "enabled enabled active active")
	if n.run(showManager) == oldManager {
		n.t.Errorf("the upgrade to %s has left the old manager running", version)
	}
	n.expect("readlink /proc/$("+showManager+")/exe", "/usr/bin/stepmgr")

	n.expect("diff /root/edited.yaml /etc/stepmgr/stepmgr.yaml", "")
	n.expect("rpm --verify --nodeps stepmgr || true", "S.5....T.  c /etc/stepmgr/stepmgr.yaml")
	next := decode[api.Record](n.t, n.run("stepmgr run --report /root/report -- true; cat /root/report"))
	if grace := next.Limits.GraceUSec; grace == nil || *grace != 7e6 {
		n.t.Error("the configured grace of 7s is lost")
	}
	n.expectKept(history, decode[[]rawRecord](n.t, n.run("stepmgr history --json")))
	n.expectStates(decode[[]rawRecord](n.t, n.run("stepmgr list --json")), "live.main:running")
	return printed
}

func (n rpmNode) checkErasureSparesSteps() {
	n.run("stepmgr run --detach --id spared -- sh -c 'read line </root/gate; exit 5'")
	n.expectPrinted(n.transact("--erase stepmgr"), "these steps are still running: spared.main")
	n.expect(showService, "not-found not-found inactive inactive")
	n.expect("diff /root/edited.yaml /etc/stepmgr/stepmgr.yaml.rpmsave", "")

	// Without its documents, the package still has its licence.
	n.transact("--install --excludedocs " + currentRPM)
	n.expect("find /usr/share/doc /usr/share/man /usr/share/licenses -type f -path '*stepmgr*'", "/usr/share/licenses/stepmgr/LICENSE")
	n.expect(showService, "enabled enabled active active")
	n.expectEnd("failed", api.StateFailed, api.EndExit, 3)
	n.run("echo >/root/gate")
	n.expectEnd("spared", api.StateFailed, api.EndExit, 5)
}
