//go:build integration

package integration

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/test/integration/vm"
)

func TestSlowShutdownCancelsAndPowerLossLoses(t *testing.T) {
	t.Parallel()
	m := startGuest(t, vm.Trixie)
	// With this grace, a shutdown that waited for an anchor would outlast the test.
	const start = "stepmgr run --detach --grace 1h -- sleep 600"
	mustRun(t, m, "dpkg -i /opt/stepmgr-test/stepmgr_*_amd64.deb && "+start+" && "+strings.Replace(start, "--detach", "--detach --job 1", 1))
	if err := m.Reboot(t.Context()); err != nil {
		t.Fatal(err)
	}
	// The history has the job a moment after its start, and this record after that.
	mustRun(t, m, start+" && stepmgr run --id marker true && until grep -q marker /var/lib/stepmgr/history.db; do sleep 0.2; done && stepmgr history && sync")
	if err := m.Reset(t.Context()); err != nil {
		t.Fatal(err)
	}
	got := mustRun(t, m, "stepmgr run true && stepmgr history --csv | cut -d, -f1,5,7 && stepmgr list --no-legend")
	const want = "id,state,signal\n1.0,cancelled,15\n1.main,cancelled,15\nmarker.main,completed,\n2.main,lost,\n102.main,completed,"
	if got != want {
		t.Fatalf("want\n%s\nhave\n%s", want, got)
	}
}
