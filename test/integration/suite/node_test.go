//go:build guest

package suite

import (
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/client"
)

const (
	looseBinary    = "/usr/local/bin/stepmgr"
	packagedBinary = "/usr/bin/stepmgr"
	configFile     = "/etc/stepmgr/stepmgr.yaml"
)

var (
	// binary is the stepmgr under test.
	binary = looseBinary
	// mode is the guest's cgroup layout.
	mode = os.Getenv("STEPMGR_TEST_MODE")
	// system reaches the system's manager without the cost of a process. It
	// does not start one on demand.
	system = client.System()
)

func TestMain(m *testing.M) {
	if mode == "" {
		log.Fatal("these tests change the machine, and run only in a guest: use make test")
	}
	// Each move between cgroups waits for an RCU grace period, which emulation stretches.
	if err := os.WriteFile("/sys/kernel/rcu_expedited", []byte("1"), 0); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// lacks reports whether the guest is declared to lack a feature.
func lacks(feature string) bool {
	return slices.Contains(strings.Split(os.Getenv("STEPMGR_TEST_LACKS"), ","), feature)
}

// requires is the only way in which a test may skip.
func requires(t testing.TB, feature string) {
	t.Helper()
	if lacks(feature) {
		t.Skip("the guest is declared to lack", feature)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// onDemand begins a test on a machine that has only the binary.
func onDemand(t testing.TB) {
	t.Helper()
	if exists(packagedBinary) {
		mustSh(t, "dpkg --purge stepmgr")
	}
	begin(t, looseBinary)
}

// withService begins a test on a machine that has the package installed and
// running. The package stays for the next test, since installing it is slow.
func withService(t testing.TB) {
	t.Helper()
	if !exists(packagedBinary) {
		mustSh(t, "dpkg -i "+debianPackage(t))
	}
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	begin(t, packagedBinary)
}

func debianPackage(t testing.TB) string {
	t.Helper()
	found, _ := filepath.Glob("/opt/stepmgr-test/stepmgr_*.deb")
	if len(found) != 1 {
		t.Fatalf("want one package in the guest, have %v", found)
	}
	return found[0]
}

// begin puts the binary first on PATH, moves to a scratch directory that every
// user may write, and arranges the check that nothing is left.
func begin(t testing.TB, path string) {
	t.Helper()
	binary = path
	t.Setenv("PATH", filepath.Dir(path)+":/usr/sbin:/usr/bin:/sbin:/bin")
	enterScratch(t, "/var/tmp")
	t.Cleanup(func() {
		if !t.Failed() {
			awaitClean(t)
		}
	})
}

func enterScratch(t testing.TB, parent string) {
	t.Helper()
	scratch, err := os.MkdirTemp(parent, "test")
	must(t, err)
	must(t, os.Chmod(scratch, 0o777))
	t.Cleanup(func() { os.RemoveAll(scratch) }) //nolint:errcheck // The guest is thrown away.
	t.Chdir(scratch)
}

// withContainment is withService, in a directory that a private /var/tmp does not hide.
func withContainment(t testing.TB) {
	t.Helper()
	withService(t)
	enterScratch(t, "/srv")
}

// asRootAndMember runs a test for each, with the service. Both have a login, and so a systemd of their own.
func asRootAndMember(t *testing.T, test func(t *testing.T, u user)) {
	for _, u := range []user{{name: "root"}, alice} {
		t.Run(u.name, func(t *testing.T) {
			withContainment(t)
			mustSh(t, "usermod -aG stepmgr alice")
			t.Cleanup(func() { mustSh(t, "gpasswd -d alice stepmgr") })
			test(t, u.inGroup(t, "stepmgr"))
		})
	}
}

// configure gives the system's manager these settings until the test ends.
func configure(t testing.TB, yaml string) {
	t.Helper()
	original, missing := os.ReadFile(configFile)
	apply := func() {
		if binary == packagedBinary {
			mustSh(t, "systemctl start stepmgr.service && systemctl reload stepmgr.service")
		} else {
			stopOnDemand(t)
		}
	}
	must(t, os.MkdirAll(filepath.Dir(configFile), 0o755))
	must(t, os.WriteFile(configFile, []byte(yaml), 0o644))
	t.Cleanup(func() {
		if missing != nil {
			must(t, os.RemoveAll(filepath.Dir(configFile)))
		} else {
			must(t, os.WriteFile(configFile, original, 0o644))
		}
		apply()
	})
	apply()
}

// stopOnDemand ends root's on-demand manager, if one runs under systemd.
func stopOnDemand(t testing.TB) {
	t.Helper()
	sh(t, "systemctl stop stepmgr-ondemand.service")
}
