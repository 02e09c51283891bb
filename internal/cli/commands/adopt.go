package commands

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
)

func adoptCommand() *cobra.Command {
	var user string
	command := &cobra.Command{
		Use:   "adopt {ID | --user USER} PID",
		Short: "Move a running process into a job or step",
		Long: `adopt moves a running process into a step, or into a job's extern step. The
process keeps its parent and ends with the step. Its future children follow it;
those that it already has stay where they are.`,
		Args: func(command *cobra.Command, args []string) error {
			if user != "" {
				return arguments("PID")(command, args)
			}
			return arguments("ID", "PID")(command, args)
		},
		ValidArgsFunction: func(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if user != "" {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return completeArguments(suggestLive(mayControl, isRunning))(command, args, typed)
		},
		RunE: func(command *cobra.Command, args []string) error {
			pid, err := strconv.ParseInt(strings.TrimSpace(args[len(args)-1]), 10, 32) // ps pads it.
			if err != nil || pid < 1 {
				return fmt.Errorf("%q is not a process id; give one positive number", args[len(args)-1])
			} else if user != "" {
				return adoptIntoNewest(command.Context(), user, int(pid))
			}
			manager, err := managerOf(command.Context(), args[0])
			if err == nil {
				_, err = manager.Adopt(command.Context(), api.Target{ID: args[0]}, int(pid))
			}
			return err
		},
	}
	nameFlag(command.Flags(), &user, "user", checkNotEmpty, "choose the newest running job of `USER`")
	return command
}

// runningJobs lists a user's running jobs, the newest first. It is an error if there is none.
func runningJobs(ctx context.Context, user string, uid uint32) ([]located, error) {
	var lists [][]located
	for _, manager := range reach.Managers(reach.LiveSteps) {
		records, err := manager.List(ctx, api.Filter{UID: &uid, States: []api.State{api.Running}})
		if err != nil {
			return nil, err
		}
		var jobs []located
		for _, record := range records {
			// Skip jobs inside a Slurm job. They exist only because their user has called
			// stepmgr, and may end with any srun.
			if record.Step == api.MainStep && record.Placement != api.PlacementSlurm {
				jobs = append(jobs, located{record, manager})
			}
		}
		lists = append(lists, jobs)
	}
	jobs := interleave(lists, func(job located) time.Time { return job.Started })
	if len(jobs) == 0 {
		return nil, api.Errorf(api.NoSuchJob, "user %s has no running job on this node; start one first", user)
	}
	slices.Reverse(jobs)
	return jobs, nil
}

func adoptIntoNewest(ctx context.Context, user string, pid int) error {
	uid, err := parseUser(ctx, user)
	if err != nil {
		return err
	}
	jobs, err := runningJobs(ctx, user, uid)
	if err != nil {
		return err
	}
	return adoptIntoFirst(ctx, jobs, pid)
}

// adoptIntoFirst adopts a process into the first of the jobs that has not begun to end since
// it was listed.
func adoptIntoFirst(ctx context.Context, jobs []located, pid int) (err error) {
	for _, job := range jobs {
		// The key keeps the process out of another user's job that has since taken the id.
		if _, err = job.manager.Adopt(ctx, api.Target{ID: job.Job, Key: job.Key}, pid); api.CodeOf(err) != api.WrongState {
			break
		}
	}
	return err
}
