package compat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/hostlist"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
)

func scontrolCommand() command {
	return command{run: scontrol, options: getopt.Of(`all,a cluster= clusters,M= details,d federation help,h hide local oneliner,o quiet,Q usage verbose,v version,V`),
		usage: `Usage: scontrol [-o] show job [ID]
       scontrol show config
       scontrol show hostnames [LIST]
       scontrol hold|release|requeue|suspend|resume ID...

"stepmgr update" changes a job's limits.`}
}

func scontrol(ctx context.Context, options []getopt.Option, words []string) error {
	if len(words) == 0 {
		return errors.New("the subcommand is missing; see --help")
	}
	verb, rest := strings.ToLower(words[0]), words[1:]
	if verb == "show" && len(rest) > 0 {
		return show(ctx, rest, slices.ContainsFunc(options, func(o getopt.Option) bool { return o.Name == "oneliner" }))
	}
	act, known := map[string]func(*client.Client, context.Context, api.Target) error{
		"hold": (*client.Client).Hold, "uhold": (*client.Client).Hold, "release": (*client.Client).Release,
		"suspend": (*client.Client).Suspend, "resume": (*client.Client).Resume, "requeue": requeue,
	}[verb]
	if !known {
		return fmt.Errorf("%.80q is not supported by stepmgr; see --help", words[0])
	}
	selectors, err := forms.ParseSelectors(withoutKeys(rest))
	if err == nil && len(selectors) == 0 {
		err = fmt.Errorf("%s needs the id of a job; squeue lists them", verb)
	}
	if err != nil {
		return err
	}
	var status exitStatus
	for _, selector := range selectors {
		// If the selector names all pending jobs of the array, use the array's id. These
		// verbs then act on its pending jobs in one request.
		if selector.Indices.Len() > 1 && slices.Contains([]string{"hold", "uhold", "release"}, verb) {
			if all, _ := namesAllPending(ctx, selector.Job, []forms.Selector{selector}); all {
				// If the query fails, the action below reports the same error.
				selector.Indices = indices.Set{}
			}
		}
		if err := actOn(ctx, selector, act); err != nil {
			say("error: " + err.Error())
			status = 1
		}
	}
	return status
}

func actOn(ctx context.Context, selector forms.Selector, act func(*client.Client, context.Context, api.Target) error) (err error) {
	manager := jobs.ManagerOf(selector.Job)
	if manager == nil {
		return jobs.Unknown(selector.Job)
	} else if selector.Step != "" {
		return fmt.Errorf("%s.%s is a step; name its job", selector.Single(), selector.Step)
	}
	for _, id := range selector.Each() {
		err = cmp.Or(err, act(manager, ctx, api.Target{ID: id.Native()}))
	}
	return err
}

// withoutKeys joins ids that may be written as JobId=42.
func withoutKeys(words []string) string {
	return strings.NewReplacer("jobid=", "", "job=", "").Replace(strings.ToLower(strings.Join(words, ",")))
}

func requeue(manager *client.Client, ctx context.Context, job api.Target) error {
	// A job that requeues itself gets SIGTERM before the answer arrives. Survive it,
	// because the job's program is waiting for this command to succeed.
	signal.Ignore(syscall.SIGTERM)
	record, err := manager.Status(ctx, job)
	if err != nil {
		return err
	} else if forms.Notes(record.Notes).Get("requeue") == "no" {
		return errors.New("the job was submitted with --no-requeue; submit it again")
	}
	// Without states, an array's completed and running jobs would be left out.
	_, err = manager.Requeue(ctx, api.Filter{Job: job.ID, States: slices.DeleteFunc(api.States(), func(s api.State) bool { return s == api.Pending })}, api.Limits{})
	return err
}

func show(ctx context.Context, words []string, oneLine bool) error {
	what, value, attached := strings.Cut(words[0], "=")
	if words = words[1:]; attached {
		words = append([]string{value}, words...)
	}
	switch strings.ToLower(what) {
	case "job", "jobs", "jobid":
		return showJobs(ctx, withoutKeys(words), oneLine)
	case "config", "configuration":
		return showConfig()
	case "hostname", "hostnames":
		const mostHosts = 65536
		names, err := hostlist.Expand(cmp.Or(strings.Join(words, ","), os.Getenv("SLURM_JOB_NODELIST"), forms.Host()), mostHosts)
		for _, name := range names {
			fmt.Println(safetext.Line(name))
		}
		return err
	}
	return fmt.Errorf("stepmgr cannot show %.80q; it shows job, config and hostnames, and sinfo shows the node", what)
}

// showConfig prints the few settings that clients look for.
func showConfig() (err error) {
	for _, setting := range [][2]string{
		{"AccountingStorageType", "accounting_storage/stepmgr"}, {"ClusterName", forms.Cluster}, {"MaxArraySize", number(api.MaxArrayIndex + 1)},
		{"MinJobAge", fmt.Sprintf("%.0f sec", minJobAge.Seconds())}, {"SlurmctldHost[0]", forms.Host()},
	} {
		_, err = fmt.Printf("%-23s = %s\n", setting[0], setting[1])
	}
	return err
}
