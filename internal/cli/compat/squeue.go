package compat

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/table"
)

// minJobAge is how long squeue and scontrol show a job that has ended.
const minJobAge = 300 * time.Second

func squeueCommand() command {
	return command{run: squeue, options: getopt.Of(
		`account,A= all,a array,r array-unique cluster= clusters,M= federation format,o= Format,O= help hide iterate,i= jobs,j? json? licenses,L= local long,l me
		name,n= noconvert nodelist,w= noheader,h only-job-state partition,p= priority,P qos,q= reservation,R= sibling sort,S= start states,t= steps,s?
		usage user,u= users= verbose,v version,V yaml?`),
		usage: `Usage: squeue [OPTION...]

List the jobs that wait or run.

  -j, --jobs=IDS   -u, --user=USERS   --me   -n, --name=NAMES   -t, --states=STATES|all
  -o, --format='%.9i %j'   -O, --Format=JobID,Name:30   -l, --long   -h, --noheader
  -r, --array   -S, --sort=LETTERS

The fields are: ` + strings.Join(queueFields().Names(), " ")}
}

// A layout holds the options that say how squeue and sinfo print.
type layout struct {
	letters, names string
	noHeader       bool
}

func (l *layout) read(option getopt.Option) (known bool) {
	switch option.Name {
	case "format":
		l.letters, l.names = option.Value, ""
	case "Format":
		l.letters, l.names = "", option.Value
	case "noheader":
		l.noHeader = true
	default:
		return false
	}
	return true
}

func (l layout) given() bool { return l.letters+l.names != "" }

func tableOf[Row any](l layout, fields table.Fields[Row], otherwise string) (*table.Table[Row], error) {
	if l.names != "" {
		return fields.ParseNames(l.names)
	}
	return fields.ParseLetters(cmp.Or(l.letters, otherwise))
}

type squeueOptions struct {
	selection
	layout
	sort              string
	long, eachOfArray bool
}

func (o *squeueOptions) readAll(ctx context.Context, options []getopt.Option, operands []string) error {
	for _, option := range options {
		// The value of -j is optional, so in "-j 42" the ids arrive as an operand.
		if option.Name == "jobs" && option.Value == "" && len(operands) > 0 {
			option.Value, operands = operands[0], operands[1:]
		} else if option.Name == "jobs" && option.Value == "" {
			continue
		}
		if known, err := o.selection.read(ctx, option); err != nil {
			return fmt.Errorf("--%s: %w", option.Name, err)
		} else if known || o.layout.read(option) {
			continue
		}
		switch option.Name {
		case "long":
			o.long = true
		case "array", "array-unique":
			o.eachOfArray = true
		case "sort":
			o.sort = option.Value
		case "iterate", "json", "yaml", "licenses", "noconvert", "start", "steps":
			return unsupported(option)
		}
	}
	return noOperands(operands)
}

func squeue(ctx context.Context, options []getopt.Option, operands []string) error {
	o := squeueOptions{sort: cmp.Or(os.Getenv("SQUEUE_SORT"), "t"), eachOfArray: os.Getenv("SQUEUE_ARRAY") != ""}
	if err := o.readAll(ctx, options, operands); err != nil {
		return err
	}
	forProgram, format := o.given(), "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	if o.long {
		format = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	} else if !forProgram {
		o.letters, o.names = os.Getenv("SQUEUE_FORMAT"), os.Getenv("SQUEUE_FORMAT2")
	}
	t, err := tableOf(o.layout, queueFields(), format)
	order, errOrder := parseOrder(o.sort)
	if err = cmp.Or(err, errOrder); err != nil {
		return err
	}
	o.Finished, o.Since = slices.ContainsFunc(o.states, jobs.State.Final), time.Now().Add(-minJobAge)
	found, err := o.run(ctx, asItIs)
	if err == nil && len(found) == 0 && len(o.Selectors) == 1 {
		err = checkKnown(ctx, jobs.Query{Selectors: o.Selectors, Finished: forProgram || len(o.states) > 0})
	}
	if err != nil {
		return err
	}
	slices.SortStableFunc(found, order)
	if o.long && !o.noHeader {
		fmt.Println(time.Now().Format("Mon Jan 02 15:04:05 2006"))
	}
	// If a program is reading, print a row for each job of an array. It searches for its
	// ids literally, and would not find one in "42_[1-9]".
	eachOfArray := o.eachOfArray || (forProgram && o.noHeader)
	return t.Write(os.Stdout, !o.noHeader, func(yield func(jobs.Job) bool) {
		for _, job := range found {
			rows := slices.Values([]jobs.Job{job})
			if eachOfArray {
				rows = job.Each
			}
			for row := range rows {
				if !yield(row) {
					return
				}
			}
		}
	})
}

// checkKnown returns an error if a single id names no job. Cromwell takes that error as
// the end of the job. So squeue treats a finished job as known only if the caller gives a
// format or states, and therefore reads the output.
func checkKnown(ctx context.Context, query jobs.Query) error {
	found, err := query.Run(ctx)
	if err == nil && len(found) == 0 {
		return jobs.Unknown(query.Selectors[0].Single())
	}
	return err
}

// parseOrder reads a comma-separated list of fields, as letters or names. A minus before a
// field reverses its order.
func parseOrder(list string) (func(a, b jobs.Job) int, error) {
	var keys []func(a, b jobs.Job) int
	for item := range strings.SplitSeq(list, ",") {
		name := strings.TrimLeft(item, "+-")
		field, err := queueFields().ByName(name)
		if len(name) == 1 {
			field, err = queueFields().ByLetter(name[0])
		}
		if err != nil {
			return nil, fmt.Errorf("--sort: %w", err)
		}
		key := orderBy(field)
		if strings.HasPrefix(item, "-") {
			keys = append(keys, func(a, b jobs.Job) int { return key(b, a) })
		} else {
			keys = append(keys, key)
		}
	}
	return func(a, b jobs.Job) (order int) {
		for _, key := range keys {
			if order = key(a, b); order != 0 {
				break
			}
		}
		return order
	}, nil
}

func orderBy(field table.Field[jobs.Job]) func(a, b jobs.Job) int {
	switch field.Letter {
	case 'i', 'A':
		return jobs.Compare
	case 't', 'T':
		return func(a, b jobs.Job) int { return cmp.Compare(a.SlurmState().Rank(), b.SlurmState().Rank()) }
	case 'M':
		return func(a, b jobs.Job) int { return cmp.Compare(a.Elapsed(), b.Elapsed()) }
	case 'l':
		// 0 means no limit. Subtracting 1 wraps it around, so that it sorts last.
		return func(a, b jobs.Job) int { return cmp.Compare(uint64(a.TimeLimit()-1), uint64(b.TimeLimit()-1)) }
	case 'm':
		return func(a, b jobs.Job) int {
			ofA, _ := a.Memory()
			ofB, _ := b.Memory()
			return cmp.Compare(ofA, ofB)
		}
	}
	return func(a, b jobs.Job) int { return jobs.CompareText(field.Value(a), field.Value(b)) }
}
