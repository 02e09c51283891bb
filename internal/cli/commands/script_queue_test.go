package commands

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/creack/pty"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// onTerminal is "exits" on a terminal. It copies what that shows to standard output.
func onTerminal() {
	command := exec.Command("exits", os.Args[1:]...)
	command.Env = append(os.Environ(), "TERM=xterm", "NO_COLOR=1")
	terminal, err := pty.StartWithSize(command, &pty.Winsize{Rows: 24, Cols: 200})
	if err == nil {
		_, _ = io.Copy(os.Stdout, terminal) // It ends with EIO once the command has gone.
		err = command.Wait()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// brief writes a request as JSON, without the limits that are not given.
func brief[T any](request T) string {
	document, _ := json.Marshal(request) // The request came as JSON.
	text := string(document)
	for {
		end := strings.Index(text, `":null`)
		if end < 0 {
			return strings.ReplaceAll(text, ",}", "}")
		}
		text = text[:strings.LastIndex(text[:end], `"`)] + strings.TrimPrefix(text[end+len(`":null`):], ",")
	}
}

// extras names the fields of a start that a manager of an older release would refuse.
func extras(spec api.StepSpec) (text string) {
	if spec.Label != "" {
		text += " named " + spec.Label
	}
	if spec.Patterns {
		text += " with patterns"
	}
	return text
}

// findAmongPending finds one job of an array in the record of several.
func (m *scripted) findAmongPending(target api.Target) (scriptedStep, bool) {
	job := strings.TrimSuffix(target.ID, "."+api.MainStep)
	for _, step := range m.Steps {
		if step.State == api.Pending && covers(step.record(), job) {
			array, index, _ := indices.SplitJobID(job)
			step.ID, step.Array = stepID(job), &api.Array{ID: array, Index: &index, Indices: fmt.Sprint(index), Count: 1}
			return step, true
		}
	}
	return scriptedStep{}, false
}

func (m *scripted) Submit(_ manager.Caller, s api.Submission) (api.Result, error) {
	if m.Refuses != nil {
		return api.Result{}, m.Refuses
	}
	step := s.Step
	s.Step = api.StepSpec{Label: step.Label, Limits: step.Limits, BestEffort: step.BestEffort}
	return api.Result{Record: api.Record{ID: "12.main", Job: "12"}}, errors.Join(m.note("submit %s", brief(s)),
		m.note("run %d of %s in %s into %q and %q", step.Tasks, step.Command, step.Directory, step.Stdout, step.Stderr),
		m.note("environment %s", step.CallerEnvironment))
}

// StartQueued has the step wait, and then start, unless the manager refuses.
func (m *scripted) StartQueued(_ context.Context, c manager.Caller, spec api.StepSpec, onPending func(api.Record) error) (api.Result, error) {
	wait := &api.Wait{Reason: api.PendingResources, Resource: "cpus", Jobs: []api.JobRef{{ID: "7"}}}
	pending := api.Record{ID: "1.main", Job: "1", Step: api.MainStep, State: api.Pending, Pending: wait}
	if err := errors.Join(onPending(pending), onPending(pending), m.note("queue")); err != nil {
		return api.Result{}, err
	} else if m.Refuses != nil {
		return api.Result{}, m.Refuses
	}
	return m.Start(c, spec)
}

func (m *scripted) Amend(_ context.Context, _ manager.Caller, target api.Target, change api.Amendment) (api.Result, error) {
	if _, err := m.find(target); err != nil {
		return api.Result{}, err
	}
	return api.Result{}, m.note("amend %s %s", target.ID, brief(change))
}

func (m *scripted) Update(_ context.Context, _ manager.Caller, target api.Target, limits api.Limits, _ bool) (api.Result, error) {
	return api.Result{}, m.note("update %s %s", target.ID, brief(limits))
}

func (m *scripted) Requeue(_ context.Context, _ manager.Caller, filter api.Filter, limits api.Limits) (api.Requeued, error) {
	if m.Refuses != nil {
		return api.Requeued{}, m.Refuses
	}
	return m.Requeued, m.note("requeue %s %s", brief(filter), brief(limits))
}

func (m *scripted) Queue(context.Context) (api.Queue, error) { return m.State, nil }

func (m *scripted) PauseQueue(_ context.Context, _ manager.Caller, reason string) error {
	return m.note("pause for %q", reason)
}

func (m *scripted) ResumeQueue(context.Context, manager.Caller) error { return m.note("resume") }
