// Command stepmgr runs jobs and their steps in cgroups, and leaves nothing behind.
package main

import (
	"os"

	"github.com/stepmgr/stepmgr/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
