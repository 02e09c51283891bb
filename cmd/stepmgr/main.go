// Command stepmgr runs jobs and their steps in cgroups, and leaves nothing behind.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"os"
	"runtime"

	"github.com/stepmgr/stepmgr/internal/cli/commands"
)

func main() {
	// A command mostly waits, and waking idle threads costs more than they save.
	// The manager asks for more.
	runtime.GOMAXPROCS(1)
	os.Exit(commands.Main(os.Args[1:]))
}
