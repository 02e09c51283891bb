package daemon

import (
	"path/filepath"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/placement/direct"
	"github.com/stepmgr/stepmgr/internal/node/placement/slurm"
	"github.com/stepmgr/stepmgr/internal/node/placement/systemd"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

// newPlacer returns a placer with every driver, whatever the settings say, since an earlier
// manager may have left jobs of any placement.
func newPlacer(node *migrate.Node, p paths.Paths) *placement.Placer {
	var conn *scope.Conn
	if p.HasSystemd() {
		conn = scope.Open(p.Systemd)
	}
	tree := placement.Tree{Node: node, System: p.System}
	return &placement.Placer{Node: node, Systemd: conn, System: p.System, Drivers: map[string]placement.Driver{
		config.PlacementSystemd: systemd.New(tree, conn, filepath.Join(p.Runtime, "memory-cap")),
		config.PlacementDirect:  direct.New(tree),
		api.PlacementSlurm:      slurm.New(tree, conn),
	}}
}
