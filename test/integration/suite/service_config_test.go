//go:build guest

package suite

import (
	"os"
	"testing"
)

func TestSlowDropInsAndOverridesReachTheService(t *testing.T) {
	withService(t)
	const dropIn = "/etc/stepmgr/stepmgr.d/50-test.yaml"
	overrideService(t, "Environment=STEPMGRD_DEFAULTS_GRACE=3s")
	must(t, os.WriteFile(dropIn, []byte("defaults: {grace: 2s, pids: 77}"), 0o644))
	defer mustSh(t, "rm "+dropIn)
	ok(t, "daemon", "--reload")
	newJobGetsBoth := func() {
		limits := status(t, newJob(t)).Limits
		equal(t, "grace and pids", []uint64{*limits.GraceUSec, *limits.Pids}, []uint64{3e6, 77})
	}
	newJobGetsBoth()

	// With a live job, the next manager runs on the last good settings.
	must(t, os.WriteFile(dropIn, []byte("defaults: {pids: many}"), 0o644))
	stepmgr("daemon", "--check").expect(t, 125, dropIn+": defaults.pids")
	stepmgr("daemon", "--reload").expect(t, 125, dropIn, "the old settings stay in force")
	mustSh(t, "systemctl restart stepmgr")
	newJobGetsBoth()
}
