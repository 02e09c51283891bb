package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/cli/display"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/evidence"
)

// surveyTimeout bounds the inspection of each live step's tasks. All steps together get
// three times as long.
const surveyTimeout = 2 * time.Second

// A whyAnswer is what "why --json" prints.
type whyAnswer struct {
	ID    string    `json:"id"`
	State api.State `json:"state"`
	explain.Account
	// Activity is what live steps are doing, by id.
	Activity map[string]explain.Activity `json:"activity"`
	Record   api.Record                  `json:"record"`
	// LastLines are the last lines of output of a step that has failed.
	LastLines []string `json:"last_lines,omitempty"`
}

func whyCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "why [flags] ID",
		Short: "Say why a job waits, why it ended as it did, or why it will not end",
		Long: `why explains a job or step in a few sentences, and says what to try next. For a
stuck step it names the tasks, and the mount or device that they wait for. After
an OOM kill it names the limit, the victim and what the other steps held. For a
live step it says what the tasks are doing. A job's account includes those of its
steps that had trouble.

For a pending job it says what that waits for, who has it, and when it should
start if time limits tell. For an array it names the jobs that did not complete.`,
		Example:           "  stepmgr why 42.0",
		Args:              arguments("ID"),
		ValidArgsFunction: completeArguments(suggestLiveAndRecent),
		RunE: onTarget(func(command *cobra.Command, manager *client.Client, target api.Target, _ []string) error {
			answer, err := askWhy(command.Context(), manager, target)
			if err != nil {
				return err
			} else if asJSON {
				return writeJSON(os.Stdout, answer, true)
			}
			text := strings.Join(answer.Explanation, "\n") + "\n" + quoteLastLines(answer.ID, answer.LastLines)
			if len(answer.Next) > 0 {
				text += "\nNext: " + strings.Join(answer.Next, "\n      ") + "\n"
			}
			_, err = fmt.Print(text)
			return err
		}),
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the sentences, the evidence and the record as JSON")
	return command
}

func askWhy(ctx context.Context, manager *client.Client, target api.Target) (whyAnswer, error) {
	record, err := manager.Status(ctx, target)
	if err != nil {
		return whyAnswer{}, err
	}
	answer := whyAnswer{ID: record.ID, State: record.State, Record: record, Activity: map[string]explain.Activity{}}
	around := explain.Circumstances{Now: time.Now(), User: display.For(os.Stdout).User, Activity: survey(ctx, record)}
	around.Foreign = !isOwn(record)
	if record.Step == api.MainStep {
		around.JobTimeUSec = record.Limits.TimeUSec
	} else if record.State == api.Timeout {
		// If this fails, the answer does not name the limit.
		main, _ := manager.Status(ctx, api.Target{ID: record.Job + "." + api.MainStep})
		around.JobTimeUSec = main.Limits.TimeUSec
	}
	if record.WholeArray() {
		if around.ArrayJobs, err = tallyJobs(ctx, manager, *record.Array); err != nil {
			warn("not all of the array's jobs can be named: " + err.Error())
		}
	}
	for _, step := range stepsIn(record) {
		if activity, seen := around.Activity[step.Key]; seen {
			answer.Activity[step.ID] = activity
		}
	}
	answer.Account, answer.LastLines = explain.Why(record, around), lastLines(record)
	return answer, nil
}

// tallyJobs learns the states of an array's jobs, until it has found all that had trouble.
func tallyJobs(ctx context.Context, manager *client.Client, array api.Array) (tally explain.Tally, err error) {
	missing := 0
	for state, count := range array.States {
		if explain.IsTrouble(state) {
			missing += count
		}
	}
	if missing == 0 {
		return tally, nil
	}
	add := func(record api.Record) error {
		if added := tally.Add(record); explain.IsTrouble(record.State) {
			missing -= added
		}
		if missing <= 0 {
			return errEnough
		}
		return nil
	}
	filter := api.Filter{Job: array.ID}
	live, err := manager.List(ctx, filter)
	for _, record := range live {
		if add(record) != nil {
			return tally, nil
		}
	}
	if err == nil {
		err = manager.History(ctx, filter, add)
	}
	if errors.Is(err, errEnough) {
		err = nil
	}
	return tally, err
}

func stepsIn(record api.Record) []api.Record {
	if len(record.Steps) == 0 {
		return []api.Record{record}
	}
	return record.Steps
}

// survey inspects live tasks with the caller's own rights, so that asking costs the manager
// nothing and reveals nothing that the caller could not read.
func survey(ctx context.Context, record api.Record) map[string]explain.Activity {
	if uid := uint32(os.Geteuid()); uid != 0 && uid != record.UID {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*surveyTimeout)
	defer cancel()
	seen := map[string]explain.Activity{}
	for _, step := range stepsIn(record) {
		if (step.State == api.Running || step.State == api.Completing) && step.Cgroup != "" && ctx.Err() == nil {
			one, cancel := context.WithTimeout(ctx, surveyTimeout)
			seen[step.Key] = evidence.Survey(one, evidence.Members(step.Cgroup))
			cancel()
		}
	}
	return seen
}
