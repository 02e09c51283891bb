package jobs_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/oomd"
)

// record reads an id such as "4", "4.0", "4_2" or "4_1-9".
func record(id string, attempt int, state api.State) *api.Record {
	job, step, isStep := strings.Cut(id, ".")
	if !isStep {
		step = api.MainStep
	}
	r := &api.Record{Job: job, Step: step, Key: fmt.Sprint(id, "/", attempt), Attempt: attempt, State: state, Pids: []int{1}}
	if array, list, inArray := strings.Cut(job, "_"); inArray {
		r.Array = &api.Array{ID: array, Indices: list}
		if index, err := strconv.Atoi(list); err == nil {
			r.Array.Index = &index
		} else {
			r.Job = array
		}
	}
	if state == api.OutOfMemory {
		r.OOM = &api.OOM{Kills: 1, Cause: new(oomd.StepLimit), LimitBytes: new(uint64(64 << 20))}
	}
	return r
}

func TestEachJobHasOneRowForItsLatestAttempt(t *testing.T) {
	records := []*api.Record{
		record("10", 2, api.Running), record("10.0", 2, api.Running), record("9_2", 2, api.Pending), record("9_7-8", 2, api.Pending), record("build", 0, api.Running),
		// The history has the latest first. Job 10 has ended since the list was read.
		record("10", 2, api.Completed), record("10.0", 2, api.Completed), record("10", 1, api.Cancelled), record("10.1", 1, api.Cancelled),
		record("9_2-9", 1, api.Cancelled), record("9_1", 1, api.Completed), record("u9", 1, api.Lost),
	}
	for ids, want := range map[string]string{
		"":                 "9_1:CD 9_2:PD 9_[3-6,9]:CA 9_[7-8]:PD 10:R+0 1000000009:F",
		"10,999":           "10:R+0",
		"9_4,9_[1-2]":      "9_1:CD 9_2:PD 9_4:CA",
		"2009000008,10_1":  "9_8:PD",
		"1000000009":       "1000000009:F",
		"every attempt 10": "10:CA+1 10:R+0",
	} {
		list, every := strings.CutPrefix(ids, "every attempt")
		selectors, _ := forms.ParseSelectors(list)
		var rows []string
		for _, job := range (jobs.Query{Selectors: selectors, EveryAttempt: every}).Select(records) {
			row := job.Label() + ":" + job.SlurmState().Code()
			for _, step := range job.Steps {
				row += "+" + step.Step
			}
			rows = append(rows, row)
		}
		if have := strings.Join(rows, " "); have != want {
			t.Errorf("%q: want %s, have %s", ids, want, have)
		}
	}
}

func TestSacctShowsOnlyStatesThatClientsReadRightly(t *testing.T) {
	for _, state := range api.States() {
		shown := jobs.Job{Record: record("1", 1, state)}.SlurmState().Accounted()
		if shown.Final() != state.Final() || (shown == jobs.Completed) != (state == api.Completed) || (!state.Final() && shown != jobs.Pending && shown != jobs.Running) {
			t.Errorf("%s is shown as %s", state, shown)
		}
	}
	if lost := record("1", 1, api.Lost); jobs.ExitCode(lost, jobs.Failed) == "0:0" {
		t.Error("a lost job has the exit code of a success")
	}
}

func TestEveryReasonToWaitHasAWord(t *testing.T) {
	for _, reason := range api.PendingReasons() {
		job := jobs.Job{Record: &api.Record{State: api.Pending, Pending: &api.Wait{Reason: reason}}}
		if (job.Reason() == "None") != (reason == api.PendingStart) {
			t.Errorf("%s is shown as %s", reason, job.Reason())
		}
	}
}

func TestAnOverrunInAStepIsBlamedOnlyForAFailure(t *testing.T) {
	for state, want := range map[api.State]string{
		api.Completed:   "COMPLETED ",
		api.StateFailed: "OUT_OF_MEMORY step 0: out of memory: a process was OOM-killed by the step's memory limit of 64M (step-limit)",
	} {
		job := jobs.Job{Record: record("1", 1, state), Steps: []*api.Record{record("1.0", 1, api.OutOfMemory)}}
		if have := string(job.SlurmState()) + " " + job.Verdict(); have != want {
			t.Errorf("want %q, have %q", want, have)
		}
	}
}

func TestNumbersInTextSortByValue(t *testing.T) {
	want := []string{"", "9", "10", "a", "a2", "a10", "a10b"}
	have := slices.Clone(want)
	slices.Reverse(have)
	if slices.SortFunc(have, jobs.CompareText); !slices.Equal(have, want) {
		t.Error(have)
	}
}

// BenchmarkSelect reports how the time for each job of a finished array changes with its size.
func BenchmarkSelect(b *testing.B) {
	each := func(count int) float64 {
		var records []*api.Record
		for index := range count {
			records = append(records, record(fmt.Sprint("1_", count-index), 1, api.Completed))
		}
		began := time.Now()
		if found := new(jobs.Query).Select(records); len(found) != count {
			b.Fatalf("%d of %d jobs are selected", len(found), count)
		}
		return float64(time.Since(began)) / float64(count)
	}
	for b.Loop() {
		b.ReportMetric(each(100_000)/each(10_000), "ratio-for-each-job")
	}
}
