//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

// needsContainers reports whether a test of the suite needs a guest that has podman, runc and sudo.
func needsContainers(test string) bool { return strings.HasPrefix(test, "TestContainers") }

// TestSlowContainers runs those as TestSlowContainers/<guest>/<test>.
func TestSlowContainers(t *testing.T) {
	t.Parallel()
	tests, err := build.Tests(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	runSuite(t, []vm.Guest{vm.ContainersUnified, vm.ContainersLegacy}, tests)
}

func TestSlowPrivateDirectoriesGoAfterAPowerLoss(t *testing.T) {
	t.Parallel()
	m := startGuest(t, vm.Trixie)
	const left = "ls -d /var/tmp/stepmgr-private-*/files/* 2>/dev/null"
	mustRun(t, m, "dpkg -i /opt/stepmgr-test/stepmgr_*_amd64.deb && stepmgr run --detach --private-tmp -- sh -c 'touch /var/tmp/x; exec sleep 600' && until "+left+"; do sleep 0.2; done; sync")
	if err := m.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	mustRun(t, m, "timeout 60 sh -c 'while ls -d /var/tmp/stepmgr-private-* 2>/dev/null; do sleep 0.2; done'")
}

// This runs from outside, because an emulated guest needs longer for so many files than a test of the suite may take.
func TestSlowMillionPrivateFilesDelayNobody(t *testing.T) {
	t.Parallel()
	for user, shell := range map[string]string{"root": "sh -c ", "alice": "ssh -n alice@localhost "} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			fillPrivateTmp(t, shell)
		})
	}
}

func fillPrivateTmp(t *testing.T, shell string) {
	m := startGuest(t, vm.Trixie)
	asOwner := func(script string) string { return mustRun(t, m, shell+vm.Quote("set -e; "+script)) }
	// The guest's memory is too small for the files, and its disk has too few inodes.
	mustRun(t, m, "rm "+payload.Program+"; dpkg -i "+payload.Package+` && usermod -aG stepmgr alice && truncate -s 2G /disk &&
		mkfs.ext4 -q -N 1100000 -I 128 -O ^has_journal /disk && mount -o loop /disk /tmp && chmod 1777 /tmp`)
	asOwner("stepmgr job create --id many --private-tmp --cpus 2")
	for _, prefix := range []string{"a", "b", "c", "d"} {
		asOwner("stepmgr run --job many " + payload.Suite + " -workload many-files /tmp/" + prefix)
	}
	const inodes = "df --output=iused /tmp | tail -1"
	t.Log("inodes in use:", mustRun(t, m, "used=$("+inodes+"); echo $used; test $used -gt 1000000"))

	// All this is done while most of the files are still there.
	t.Log("inodes in use afterwards:", asOwner(`next=$(stepmgr submit --cpus 2 --private-tmp true); stepmgr job finish many; stepmgr wait $next
		stepmgr run --id many --private-tmp true; stepmgr run --time 1s sleep 600 || test $? = 124
		used=$(`+inodes+`); echo $used; test $used -gt 100000`))
	mustRun(t, m, "systemctl kill --signal=KILL stepmgr; while ls -d /tmp/stepmgr-private-* >/dev/null 2>&1; do sleep 1; done")
}
