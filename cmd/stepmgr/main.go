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
	"github.com/stepmgr/stepmgr/internal/server/logout"
)

func main() {
	// A command mostly waits, and waking idle threads costs more than they save.
	// The manager asks for more.
	runtime.GOMAXPROCS(1)
	if len(os.Args) == 3 && os.Args[1] == logout.HolderFlag {
		os.Exit(logout.RunHolder(os.Args[2]))
	}
	if status, handled := compat.Main(os.Args); handled {
		os.Exit(status)
	}
	os.Exit(commands.Main(os.Args[1:]))
}
