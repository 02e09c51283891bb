package metrics

import (
	"bufio"
	"context"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

func number(n uint64) *uint64 { return &n }

// measured has every value that a metric is made from.
func measured() api.Record {
	return api.Record{
		ID: "42.0", Job: "42", Step: "0", Key: "k", UID: 1001, State: api.Running, Command: []string{"secret"},
		Limits: api.Limits{MemoryBytes: number(1 << 40), CPUSet: new("0-3"), CPUQuotaPercent: number(150), Pids: number(9), TimeUSec: number(60e6)},
		Usage: api.Usage{
			WallUSec: number(1500000), CPUUSec: number(250000), CPUThrottledUSec: number(1), MemoryBytes: number(4096), Pids: number(3),
			MemoryPeakBytes: number(8192), MemorySampledPeakBytes: number(2048), IOReadBytes: number(5), IOWriteBytes: number(6),
			CPUStallUSec: number(7), MemoryStallUSec: number(8), IOStallUSec: number(9),
		},
	}
}

// serve starts an exporter of these records on a free port.
func serve(t *testing.T, live ...api.Record) *Exporter {
	t.Helper()
	e := &Exporter{log: slog.New(slog.DiscardHandler), mode: "unified", queue: pausedQueue{}, live: func(context.Context) []api.Record { return live }}
	listen(t, e, "127.0.0.1:0")
	t.Cleanup(func() { listen(t, e, "") })
	return e
}

func expectLines(t *testing.T, text string, want ...string) {
	t.Helper()
	for _, line := range want {
		if !slices.Contains(strings.Split(text, "\n"), line) {
			t.Errorf("no line %q in:\n%s", line, text)
		}
	}
}

func TestStepsShowUsageAgainstLimits(t *testing.T) {
	bare := api.Record{ID: "42.main", Job: "42", Step: "main", State: api.Stuck}
	text := mustGet(t, serve(t, bare, measured(), measured()).endpoint.listener.Addr().String())
	const step = `{job_id="42",step="0",uid="1001"} `
	expectLines(t, text,
		"stepmgr_jobs 1",
		`stepmgr_steps{state="stuck"} 1`,
		`stepmgr_steps{state="suspended"} 0`,
		`stepmgr_step_state{job_id="42",step="main",uid="0",state="stuck"} 1`,
		"stepmgr_step_cpu_seconds_total"+step+"0.25",
		"stepmgr_step_cpu_limit_cpus"+step+"1.5",
		"stepmgr_step_memory_limit_bytes"+step+"1099511627776",
		"stepmgr_step_wall_seconds"+step+"1.5",
	)
	for part, want := range map[string]int{`step="main"`: 1, "stepmgr_step_pids" + step: 1, "secret": 0} {
		if got := strings.Count(text, part); got != want {
			t.Errorf("%q appears %d times, want %d", part, got, want)
		}
	}
}

func TestEveryCauseIsServedBeforeItsFirstKill(t *testing.T) {
	source, err := os.ReadFile("../../../oomd/judge.go")
	causes := regexp.MustCompile(`Cause += "([a-z-]+)"`).FindAllSubmatch(source, -1)
	if err != nil || len(causes) == 0 {
		t.Fatalf("cannot read the causes: %v", err)
	}
	text := mustGet(t, serve(t).endpoint.listener.Addr().String())
	for _, cause := range causes {
		expectLines(t, text, `stepmgr_oom_kills_total{cause="`+string(cause[1])+`"} 0`)
	}
}

func TestEachKillCountsOnce(t *testing.T) {
	e := serve(t)
	killed := func(key string, kills uint64, cause oomd.Cause) api.Record {
		return api.Record{Key: key, State: api.OutOfMemory, Stragglers: 2, OOM: &api.OOM{Kills: kills, Cause: &cause}}
	}
	for _, event := range []api.Event{
		{Type: api.EventJobNew},
		{Type: api.EventStepNew},
		{Type: api.EventOutOfMemory, Record: killed("a", 1, oomd.JobLimit)},
		{Type: api.EventOutOfMemory, Record: killed("a", 3, oomd.JobLimit)},
		{Type: api.EventStepStuck, Record: killed("a", 3, oomd.JobLimit)},
		{Type: api.EventStepFinished, Record: killed("a", 3, oomd.JobLimit)},
		{Type: api.EventJobFinished, Record: killed("a", 3, oomd.JobLimit)},
		{Type: api.EventStepFinished, Record: killed("b", 1, "pressure")},
		{Type: api.EventStepFinished, Record: api.Record{Key: "c", State: api.Lost}},
	} {
		e.totals.count(event)
	}
	expectLines(t, mustGet(t, e.endpoint.listener.Addr().String()),
		"stepmgr_steps_started_total 1",
		"stepmgr_steps_stuck_total 1",
		"stepmgr_stragglers_total 4",
		`stepmgr_steps_finished_total{state="out-of-memory"} 2`,
		`stepmgr_steps_finished_total{state="lost"} 1`,
		`stepmgr_oom_kills_total{cause="job-limit"} 3`,
		`stepmgr_oom_kills_total{cause="pressure"} 1`,
		`stepmgr_oom_kills_total{cause="node"} 0`,
	)
	if left := e.totals.killsCounted; len(left) > 0 {
		t.Errorf("finished steps are remembered: %v", left)
	}
}

func TestLabelsAreEscaped(t *testing.T) {
	var text strings.Builder
	p := page{Writer: bufio.NewWriter(&text)}
	p.family("x", gauge, "Help.")
	p.sample(1, label{"version", "a\"b\\c\n"})
	if err := p.Flush(); err != nil {
		t.Fatal(err)
	}
	expectLines(t, text.String(), `stepmgr_x{version="a\"b\\c\n"} 1`)
}
