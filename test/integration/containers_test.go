//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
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
	var work schedule
	for _, g := range []vm.Guest{vm.ContainersUnified, vm.ContainersLegacy} {
		q := &queue{guest: g}
		for _, test := range tests {
			if needsContainers(test) {
				q.tests = append(q.tests, test)
			}
		}
		work.queues = append(work.queues, q)
	}
	work.run(t)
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
