//go:build guest

package suite

import (
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

const badDropIn = "/etc/stepmgr/stepmgr.d/50-bad.yaml"

// awaitServiceAtRest waits until the service has failed, and no start of it is due.
func awaitServiceAtRest(t *testing.T) {
	t.Helper()
	awaitSh(t, `[ "$(systemctl show -P SubState stepmgr)" = failed ] && [ -z "$(systemctl list-jobs --no-legend stepmgr.service)" ]`)
}

func TestSlowClientsAreToldOfABadConfiguration(t *testing.T) {
	withService(t)
	breakIt := func() {
		must(t, os.WriteFile(badDropIn, []byte("nonsense: 1"), 0o644))
		sh(t, "systemctl restart stepmgr").expect(t, 1)
	}
	breakIt()
	alice.stepmgr("list").expect(t, 125, "cannot start", badDropIn, "nonsense")
	_, err := system.List(t.Context(), api.Filter{})
	equal(t, "the Go client's error", api.CodeOf(err), api.Unavailable)
	awaitServiceAtRest(t)
	alice.busctl("ListJobs").expect(t, 1, badDropIn, "nonsense")
	must(t, os.Remove(badDropIn))
	alice.busctl("ListJobs").expect(t, 0)
	ok(t, "run", "true")
	awaitSh(t, `[ -z "$(ls /run/stepmgr/steps)" ]`)

	breakIt()
	stepmgr("run", "touch", "ran").expect(t, 125, "nonsense")
	equal(t, "ran", exists("ran"), false)
	must(t, os.Remove(badDropIn))
	ok(t, "run", "true")
	alice.busctl("ListJobs").expect(t, 0)
}

func TestSlowBadConfigurationLeavesStepsSupervised(t *testing.T) {
	withService(t)
	step := startScript(t, "", api.Limits{}, "until [ -e end ]; do sleep 0.2; done; exit 3")
	must(t, os.WriteFile(badDropIn, []byte("defaults: {pids: many}"), 0o644))
	defer mustSh(t, "rm "+badDropIn+"; systemctl reload stepmgr")
	mustSh(t, "echo 'also: bad' >/run/stepmgr/last-good.yaml; systemctl restart stepmgr; touch end")
	equal(t, "exit status", finalRecord(t, step.ID).ExitCode, new(3))
	stepmgr("run", "true").expect(t, 0, "warning", "last good settings", badDropIn)

	must(t, os.WriteFile(badDropIn, []byte("defaults: {pids: 77}"), 0o644))
	awaitSh(t, `[ -z "$(stepmgr run --report r.json true 2>&1)" ]`)
	equal(t, "the corrected default", report(t, "r.json").Limits.Pids, new(uint64(77)))
}

func TestSlowClientsAreToldOfOtherReasonsNotToStart(t *testing.T) {
	withService(t)
	const dir, newer = "/run/systemd/system/stepmgr.service.d", "/run/stepmgr/steps/newer.json"
	override := func(lines string) string {
		return "mkdir " + dir + "; printf '[Service]\\n" + lines + "\\n' >" + dir + "/bad.conf; systemctl daemon-reload"
	}
	const undoOverride = "rm -r " + dir + "; systemctl daemon-reload"
	for _, c := range []struct{ fault, repair, phrases string }{
		{override("Environment=STEPMGRD_NONSENSE=1"), undoOverride, "STEPMGRD_NONSENSE|systemctl edit stepmgr"},
		{override("ExecStart=\\nExecStart=" + binary + " daemon --nonsense"), undoOverride, "command line|--nonsense"},
		{`echo '{"version":999}' >` + newer, "rm " + newer, "newer stepmgr"},
		{"rmdir /run/stepmgr/steps; touch /run/stepmgr/steps", "rm /run/stepmgr/steps", "/run/stepmgr/steps|not a directory"},
	} {
		mustSh(t, "systemctl stop stepmgr.service; "+c.fault)
		stepmgr("list").expect(t, 125, strings.Split(c.phrases, "|")...)
		mustSh(t, c.repair)
		awaitSh(t, "stepmgr list")
	}
}

func TestSlowOnDemandManagerTellsWhyItCannotStart(t *testing.T) {
	onDemand(t)
	const newer = "/run/stepmgr/steps/newer.json"
	stopOnDemand(t)
	mustSh(t, `mkdir -p /run/stepmgr/steps; echo '{"version":999}' >`+newer)
	stepmgr("run", "true").expect(t, 125, "cannot start", "newer stepmgr")
	awaitSh(t, "[ ! -e /run/systemd/transient/stepmgr-ondemand.service ]")
	must(t, os.Remove(newer))
	ok(t, "run", "true")
}
