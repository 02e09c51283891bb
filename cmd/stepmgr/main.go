// Command stepmgr runs jobs and their steps in cgroups, and leaves nothing behind.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"os"
	"runtime"

	"github.com/stepmgr/stepmgr/internal/cli/commands"
	"github.com/stepmgr/stepmgr/internal/cli/compat"
	"github.com/stepmgr/stepmgr/internal/node/placement/slurm"
	"github.com/stepmgr/stepmgr/internal/server/logout"
)

func main() {
	// A command mostly waits, and waking idle threads costs more than they save. The manager
	// raises this setting again.
	runtime.GOMAXPROCS(1)
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == logout.HolderFlag:
		os.Exit(logout.RunHolder(args[1]))
	case len(args) == 2 && args[0] == slurm.GuardFlag:
		os.Exit(slurm.RunGuard(args[1]))
	case len(args) > 1 && args[0] == slurm.ProbeFlag:
		os.Exit(slurm.RunProbe(args[1:]))
	}
	if status, handled := compat.Main(os.Args); handled {
		os.Exit(status)
	}
	os.Exit(commands.Main(os.Args[1:]))
}
