package commands

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/cli/compat"
)

func compatCommand() *cobra.Command {
	group := asGroup(&cobra.Command{Use: "compat", Short: "Answer to Slurm's commands, for job scripts and workflow engines"})
	group.AddCommand(&cobra.Command{
		Use:   "install DIR",
		Short: "Make sbatch, squeue and the others in a directory, as links to stepmgr",
		Long: `install makes these commands in DIR, as links to stepmgr:

  ` + strings.Join(compat.Names(), " ") + `

With DIR on the PATH, job scripts and workflow engines that were written for Slurm
run on this node, under stepmgr's queue and limits. Delete the links to undo it.

It replaces no file but its own links, and refuses a directory that would hide a
real Slurm's commands. Some programs switch to Slurm as soon as they find these
names, so put DIR on the PATH only where you want that.`,
		Example: `  stepmgr compat install ~/slurm-commands
  export PATH=~/slurm-commands:$PATH`,
		Args: arguments("DIR"),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return nil, cobra.ShellCompDirectiveFilterDirs
		},
		RunE: func(_ *cobra.Command, args []string) error {
			done, err := compat.Install(args[0])
			if err != nil {
				return err
			} else if done.Slurm != "" {
				warn(fmt.Sprintf("%s is another program's, probably Slurm's; whichever comes first on the PATH gets the jobs", done.Slurm))
			}
			if !done.OnPath {
				say("the links are made; to use them, run: export PATH=" + safetext.Command([]string{done.Dir}) + ":$PATH")
			}
			return nil
		},
	})
	return group
}
