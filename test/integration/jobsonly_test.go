//go:build integration

package integration

import (
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

func TestSlowJobsOnlyHoldsAfterABoot(t *testing.T) {
	t.Parallel()
	m := startGuest(t, vm.Trixie)
	// This device is there at every boot, and open to all.
	mustRun(t, m, "dpkg -i /opt/stepmgr-test/stepmgr_*_amd64.deb && echo 'gres: [{name: fpga, files: /dev/full, jobs_only: true}]' >/etc/stepmgr/stepmgr.d/pool.yaml")
	if err := m.Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	got := mustRun(t, m, "systemctl is-system-running --wait >/dev/null; head -c0 /dev/full && ssh alice@localhost 'head -c0 /dev/full 2>&1 || true'")
	if want := "head: cannot open '/dev/full' for reading: Operation not permitted"; got != want {
		t.Fatalf("want %q, have %q", want, got)
	}
}
