// Package systemd places a job in a transient slice, and each of its steps in a
// transient scope.
package systemd

import (
	"sync"
	"sync/atomic"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

// A Driver implements placement.Driver with systemd.
type Driver struct {
	tree    placement.Tree
	conn    *scope.Conn
	capFile string

	capping sync.Mutex
	// top is the cgroup of the slice above all jobs, once systemd has named it.
	top atomic.Pointer[migrate.Group]
}

// New returns a Driver. capFile records the cap that CapMemory has set, for as long as
// systemd keeps that cap.
//
// conn is nil where no systemd runs. The driver then still ends and removes the
// sites that an earlier manager left, and refuses what only systemd can do.
func New(tree placement.Tree, conn *scope.Conn, capFile string) *Driver {
	return &Driver{tree: tree, conn: conn, capFile: capFile}
}

// Traits implements placement.Driver.
func (*Driver) Traits(site placement.Site) placement.Traits {
	return placement.Traits{SlowRelease: true, SharedCap: true, OutsideCreator: true, Unit: &site.Scope}
}

func noSystemd() error {
	return api.Errorf(api.Unenforceable, "systemd placed this job, but no systemd is running now; create a new job")
}
