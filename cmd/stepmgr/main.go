// Command stepmgr runs jobs and their steps in cgroups, and leaves nothing behind.
//
//go:debug decoratemappings=0
//go:debug updatemaxprocs=0
package main

import (
	"os"
	"runtime"

	"github.com/stepmgr/stepmgr/internal/cli"
)

func main() {
	// stepmgr mostly waits, and the CPUs are for the jobs. With more, waking idle
	// threads costs more than they save.
	runtime.GOMAXPROCS(1)
	os.Exit(cli.Main(os.Args[1:]))
}
