package compat

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
)

const (
	sacctDefault = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
	sacctLong    = "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,MaxDiskRead,MaxDiskWrite,ReqTRES,AllocTRES"
)

func sacctCommand() command {
	return command{run: sacct, options: getopt.Of(
		`accounts,A= allclusters,L allocations,X allusers,a array associations,x= batch-script,B brief,b cluster= clusters,M= completion,c constraints,C=
		delimiter= duplicates,D endtime,E= env-vars federation fields= flags,F= format,o= gid,g= group= help,h helpformat,e jobs,j= json? local long,l name=
		ncpus,I= nnodes,i= noconvert nodelist,N= noheader,n parsable,p parsable2,P partition,r= qos,q= reason,R= starttime,S= state,s= timelimit-max,K=
		timelimit-min,k= truncate,T uid= units= usage user,u= verbose,v version,V wckeys,W= yaml?`),
		usage: `Usage: sacct [OPTION...]

Show your jobs and their steps since midnight, with their states and what they used.

  -j, --jobs=IDS   --name=NAMES   -u, --user=USERS   -a, --allusers   -s, --state=STATES
  -S, --starttime=TIME   -E, --endtime=TIME   -X, --allocations   -D, --duplicates
  -o, --format=JobID,State%20   -e, --helpformat   -b, --brief   -l, --long
  -n, --noheader   -p, --parsable   -P, --parsable2   --delimiter=TEXT   --units=K|M|G

The field Reason names the limit that has ended a job.`}
}

type sacctOptions struct {
	selection
	// flags has the value of each other option that was given.
	flags  map[string]string
	format []string
	until  time.Time
	unit   byte
}

func (o *sacctOptions) has(flag string) bool {
	_, given := o.flags[flag]
	return given
}

func (o *sacctOptions) readAll(ctx context.Context, options []getopt.Option, now time.Time) error {
	for _, option := range options {
		known, err := o.read(ctx, option)
		switch name := option.Name; {
		case known:
		case name == "format" || name == "fields":
			o.format = append(o.format, option.Value)
		case name == "starttime":
			o.Since, err = forms.ParseDate(option.Value, now)
		case name == "endtime":
			o.until, err = forms.ParseDate(option.Value, now)
		case name == "noconvert":
			o.unit = 'K'
		case name == "units" && len(option.Value) == 1 && strings.Contains(forms.Units, strings.ToUpper(option.Value)):
			o.unit = strings.ToUpper(option.Value)[0]
		case name == "units":
			err = fmt.Errorf("%.80q is not a unit; write one letter of %s", option.Value, forms.Units)
		case slices.Contains(strings.Fields("associations batch-script constraints env-vars flags gid group json ncpus nnodes reason timelimit-max timelimit-min truncate yaml"), name):
			return unsupported(option)
		}
		if o.flags[option.Name] = option.Value; err != nil {
			return fmt.Errorf("--%s: %w", option.Name, err)
		}
	}
	// When selecting by name, look back 24 hours instead of to midnight. Snakemake finds
	// its jobs by name, and its run may have begun before midnight.
	if !o.has("starttime") && len(o.Selectors) == 0 && len(o.Names) > 0 {
		o.Since = now.AddDate(0, 0, -1)
	} else if !o.has("starttime") && len(o.Selectors) == 0 {
		o.Since, _ = forms.ParseDate("today", now)
	}
	if len(o.UIDs)+len(o.Selectors) == 0 && !o.has("allusers") && os.Geteuid() != 0 {
		o.UIDs = []uint32{uint32(os.Geteuid())}
	}
	o.Finished, o.EveryAttempt = true, o.has("duplicates")
	return nil
}

func sacct(ctx context.Context, options []getopt.Option, operands []string) error {
	o := sacctOptions{flags: map[string]string{}}
	if err := cmp.Or(o.readAll(ctx, options, time.Now()), noOperands(operands)); err != nil {
		return err
	}
	fields := accountingFields(o.sizeFormat())
	if o.has("helpformat") {
		_, err := fmt.Println(strings.Join(fields.Names(), "\n"))
		return err
	} else if o.has("brief") {
		o.format = append([]string{"JobID,State,ExitCode"}, o.format...)
	} else if o.has("long") {
		o.format = append([]string{sacctLong}, o.format...)
	}
	t, err := fields.ParseAccounting(cmp.Or(strings.Join(o.format, ","), os.Getenv("SACCT_FORMAT"), sacctDefault))
	if err != nil {
		return err
	} else if o.has("parsable") || o.has("parsable2") {
		t.Parsable(cmp.Or(o.flags["delimiter"], "|"), !o.has("parsable2"))
	}
	found, err := o.run(ctx, jobs.State.Accounted)
	if err != nil {
		return err
	}
	return t.Write(os.Stdout, !o.has("noheader"), func(yield func(entry) bool) { o.entries(found, yield) })
}

func (o *sacctOptions) sizeFormat() func(bytes uint64) string {
	if o.unit == 0 {
		return forms.Size
	}
	return func(bytes uint64) string { return forms.SizeIn(bytes, o.unit) }
}

// entries yields a row for each job, followed by those of its steps.
func (o *sacctOptions) entries(found []jobs.Job, yield func(entry) bool) {
	// steps lists the requested steps of each job. "" stands for the whole job.
	steps := map[forms.ID][]string{}
	for _, selector := range o.Selectors {
		steps[selector.Job] = append(steps[selector.Job], selector.Step)
	}
	for _, job := range found {
		// Times are given in whole seconds.
		if !o.until.IsZero() && job.SubmitTime().Truncate(time.Second).After(o.until) {
			continue
		}
		asked := steps[job.ID.Whole()]
		whole := len(asked) == 0 || slices.Contains(asked, "")
		rows := slices.Values([]jobs.Job{job})
		if o.has("array") {
			rows = job.Each
		}
		for row := range rows {
			if (whole || o.has("allocations")) && !yield(entry{Job: row}) {
				return
			}
		}
		for _, step := range job.AllSteps() {
			if !o.has("allocations") && (whole || slices.Contains(asked, job.StepName(step.Step))) && !yield(entry{job, step}) {
				return
			}
		}
	}
}
