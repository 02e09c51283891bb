package commands

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
	"github.com/stepmgr/stepmgr/internal/slurm/spank"
)

func spankCommand() *cobra.Command {
	call := spank.Callback{Manager: client.System(), Runs: filepath.Join(paths.System().Runtime, "slurm"), Reply: os.Stdout}
	var statuses []int
	command := &cobra.Command{
		Use:   "spank CALLBACK JOB[.STEP]",
		Short: "Contain a job of Slurm, when run by its SPANK plugin",
		Long: `spank is run by spank_stepmgr.so, which passes on what Slurm has told it. It makes
each job and step of Slurm one of stepmgr. Its arguments may change with each release.`,
		Args: arguments("CALLBACK", "JOB[.STEP]"),
		RunE: func(command *cobra.Command, args []string) (err error) {
			if call.ID, err = inspect.ParseID(args[1]); err != nil {
				return err
			}
			for _, status := range statuses {
				call.Statuses = append(call.Statuses, syscall.WaitStatus(status))
			}
			return call.Run(command.Context(), args[0])
		},
	}
	flags := command.Flags()
	flags.DurationVar(&call.Timeout, "timeout", 30*time.Second, "give up after `DURATION`")
	flags.Uint32Var(&call.UID, "uid", 0, "the job's owner")
	flags.StringVar(&call.Node, "node", "", "Slurm's `NAME` for this node")
	flags.IntVar(&call.Stepd, "stepd", 0, "the `PID` of the step's slurmstepd")
	flags.IntSliceVar(&call.Tasks, "tasks", nil, "the `PIDS` of the tasks that wait to exec")
	flags.IntVar(&call.TaskCount, "task-count", 0, "how many tasks the step has on this node")
	flags.IntSliceVar(&statuses, "statuses", nil, "the wait `STATUSES` of those that have exited")
	flags.BoolVar(&call.Told, "told", false, "the user has heard of an OOM kill")
	flags.BoolVar(&call.OOMKillStep, "oom-kill-step", false, "one OOM kill ends the step")
	flags.BoolVar(&call.CanUnset, "can-unset", false, "the plugin can remove a task's variables")
	allocation := func(of string, a *spank.Allocation) {
		flags.Uint64Var(&a.MemoryMiB, of+"-mem", 0, "the "+of+"'s memory in `MIB`")
		flags.StringVar(&a.Cores, of+"-cores", "", "the "+of+"'s cores, as a `LIST` of Slurm's numbers")
		flags.StringVar(&a.GPUs, of+"-gpus", "", "the "+of+"'s GPUs, as a `LIST` of indexes")
	}
	allocation("job", &call.Job)
	allocation("step", &call.Step)
	return command
}
