//go:build guest

package suite

import (
	"os"
	"testing"
)

func TestImportedSlurmLimitsAreEnforced(t *testing.T) {
	onDemand(t)
	must(t, os.WriteFile("cgroup.conf", []byte("CgroupAutomount=yes\r\nConstrainRAMSpace=yes\r\nConstrainSwapSpace=yes\r\n"+
		"AllowedRAMSpace=150\r\nAllowedSwapSpace=25\r\n"), 0o644))
	imported := stepmgr("migrate", "import", "cgroup.conf").expect(t, 0)
	contains(t, imported.stderr, "cgroup.conf:1: CgroupAutomount=yes", "cgroup.conf:4: AllowedRAMSpace=150")
	configure(t, imported.stdout)

	// 8M is below Slurm's floor of 30M, and its 2M of swap come on top of that.
	for asked, want := range map[string][2]uint64{"64M": {96 << 20, 16 << 20}, "8M": {30 << 20, 2 << 20}} {
		ok(t, "run", "--mem", asked, "--report", asked+".json", "true")
		limits := report(t, asked+".json").Limits
		equal(t, "memory and swap for "+asked, asJSON([]*uint64{limits.MemoryBytes, limits.SwapBytes}), asJSON(want))
	}
}
