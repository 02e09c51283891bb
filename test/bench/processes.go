package bench

import (
	"testing"

	"github.com/prometheus/procfs"

	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// Megabyte is the unit in which the rows give memory.
const Megabyte = 1 << 20

// ManagerAndHelpers returns a manager, and those of its children that are not anchors.
func ManagerAndHelpers(b testing.TB, manager int) (found []procfs.Proc) {
	all, err := procfs.AllProcs()
	must(b, err)
	for _, p := range all {
		// Stat fails for a process that has just gone.
		if stat, err := p.Stat(); err == nil && stat.State != "Z" && (p.PID == manager || stat.PPID == manager && stat.Comm != hold.AnchorName) {
			found = append(found, p)
		}
	}
	return found
}

// Resident returns the resident memory of a manager and its helpers, in bytes.
func Resident(b testing.TB, manager int) (total uint64) {
	for _, p := range ManagerAndHelpers(b, manager) {
		memory, _ := p.ProcSMapsRollup() // One that has just gone has none.
		total += memory.Rss
	}
	return total
}
