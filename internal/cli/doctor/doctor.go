// Package doctor checks the health of a node with independent checks. It needs no manager.
// It changes nothing, except that it runs a test job and, with Options.Fix, removes
// leftovers.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/migrate"
)

// The two deadlines add up to less than the minute that Slurm gives a health check.
const (
	checkDeadline   = 15 * time.Second
	testJobDeadline = 40 * time.Second
)

// Options say what to examine.
type Options struct {
	// Table is the layout from another machine's mount table. If it is set, nothing is
	// read from this machine.
	Table *migrate.Layout
	// Fix removes the empty cgroups that stepmgr has left behind.
	Fix bool
	// Skip names checks to leave out.
	Skip []string
}

// A subject is the node under examination.
type subject struct {
	layout migrate.Layout
	// remote is true if the node is another machine, of which only the layout is known.
	remote bool
	fix    bool
}

// An outcome is the result of one check.
type outcome struct {
	summary  string
	findings []Finding
	promises []Promise
}

func (o *outcome) add(code Code, message, fix string) {
	o.findings = append(o.findings, Finding{Code: code, Severity: severities()[code], Message: message, Fix: fix})
}

type check struct {
	name string
	run  func(context.Context, subject) outcome
	// fromTable is true if the check needs nothing but a mount table.
	fromTable bool
}

func checks() []check {
	return []check{
		{"layout", checkLayout, true},
		{"co-mounts", checkCoMounts, true},
		{"mounts", checkMounts, true},
		{"controllers", checkControllers, true},
		{"swap", checkSwap, false},
		{"promises", checkPromises, false},
		{"config", checkConfig, false},
		{"jobs-only", checkJobsOnly, false},
		{"history", checkHistory, false},
		{"state", checkState, false},
		{"queue", checkQueue, false},
		{"stuck", checkStuck, false},
		{"logout", checkLogout, false},
		{"leftovers", checkLeftovers, false},
		{"dying", checkDying, false},
		{"slurm", checkSlurm, false},
		{"slurm-gpus", checkSlurmGPUs, false},
		{testJobCheck, checkTestJob, false},
	}
}

// Checks lists the names of the checks.
func Checks() (names []string) {
	for _, c := range checks() {
		names = append(names, c.name)
	}
	return names
}

// Run examines the node. It returns an error only if the checks cannot be started. The
// problems that they find are in the report.
func Run(ctx context.Context, options Options) (Report, error) {
	for _, name := range options.Skip {
		if !slices.Contains(Checks(), name) {
			return Report{}, fmt.Errorf("there is no check %q; choose from %s", name, strings.Join(Checks(), ", "))
		}
	}
	s := subject{remote: options.Table != nil, fix: options.Fix}
	var err error
	if s.remote {
		s.layout = *options.Table
	} else if s.layout, err = migrate.Detect(); err != nil {
		return Report{}, err
	}
	chosen := slices.DeleteFunc(checks(), func(c check) bool {
		return slices.Contains(options.Skip, c.name) || (s.remote && !c.fromTable)
	})
	return examine(ctx, s, chosen, checkDeadline), nil
}

func examine(ctx context.Context, s subject, chosen []check, deadline time.Duration) Report {
	outcomes := make([]outcome, len(chosen))
	var all sync.WaitGroup
	for i, c := range chosen {
		if c.name != testJobCheck {
			all.Go(func() { outcomes[i] = c.runWithDeadline(ctx, s, deadline) })
		}
	}
	all.Wait()
	// The test job runs last, because it may start a manager, which would change what the
	// other checks see.
	if i := slices.IndexFunc(chosen, func(c check) bool { return c.name == testJobCheck }); i >= 0 {
		outcomes[i] = chosen[i].runWithDeadline(ctx, s, testJobDeadline)
	}
	report := newReport(s.layout.Mode)
	for i, c := range chosen {
		report.add(c.name, outcomes[i])
	}
	return report
}

// runWithDeadline runs a check, and abandons it if it hangs. It cannot stop the check,
// because a read that blocks in the kernel cannot be interrupted.
func (c check) runWithDeadline(ctx context.Context, s subject, deadline time.Duration) outcome {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	done := make(chan outcome, 1)
	go func() {
		defer func() {
			if problem := recover(); problem != nil {
				done <- failure(fmt.Errorf("internal error: %v", problem))
			}
		}()
		done <- c.run(ctx, s)
	}()
	select {
	case o := <-done:
		return o
	case <-ctx.Done():
		var o outcome
		o.add(CheckTimedOut, fmt.Sprintf("no result within %s; a filesystem, systemd or the manager may hang", deadline), "ps -eo pid,stat,wchan:32,comm | awk '$2 ~ /[DT]/'")
		return o
	}
}

func failure(err error) (o outcome) {
	o.add(CheckFailed, "the check could not be made: "+err.Error(), "sudo stepmgr doctor")
	return o
}
