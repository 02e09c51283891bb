package explain

import (
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func why(r api.Record) string {
	account := Why(r, Circumstances{Now: time.Now(), User: func(uint32) string { return "alice" }})
	return strings.Join(append(account.Explanation, account.Next...), "\n")
}

func TestWhyGroupsTasksAndDefusesTheirText(t *testing.T) {
	task := api.StuckTask{PID: 5, Comm: new("\x1b[2J"), Wchan: new("percpu_rwsem_wait"), Mount: new("/m; reboot"), FSType: new("xfs")}
	text := why(api.Record{ID: "1.0", Job: "1", Step: "0", State: api.Stuck, Stuck: &api.StuckReport{Step: "1.0", Tasks: []api.StuckTask{task, task, task}}})
	for _, want := range []string{`Process 5 (\x1b[2J)`, "2 other tasks", "fsfreeze --unfreeze '/m; reboot'"} {
		if strings.Count(text, want) != 1 {
			t.Errorf("want %q once in:\n%s", want, text)
		}
	}
}

func TestWhyCopesWithBareRecords(t *testing.T) {
	for _, state := range api.States() {
		r := api.Record{ID: "1.0", Job: "1", Step: "0", State: state}
		if text := why(r) + strings.Join(Summary(r), "\n"); !strings.HasPrefix(text, "Step 1.0 ") || strings.Contains(text, "%!") {
			t.Errorf("%s: %s", state, text)
		}
	}
}

func TestACancelNeedNotNameAUser(t *testing.T) {
	if have := Ending(api.Record{Ending: &api.Ending{Cause: api.EndCancel}}); have != "cancelled" {
		t.Errorf("have %q", have)
	}
}

func TestTheSummaryOfAMainStepIsItsJobs(t *testing.T) {
	main := api.Record{ID: "1.main", Job: "1", Step: api.MainStep, Usage: api.Usage{MemoryPeakBytes: new(uint64(1 << 20))}}
	for _, want := range []string{"peak 1M", "peak 100M"} {
		if text := strings.Join(Summary(main), "\n"); !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
		main.JobUsage = &api.Usage{MemoryPeakBytes: new(uint64(100 << 20))}
	}
}

func TestWhyOfALiveJobCoversAllItsSteps(t *testing.T) {
	job := api.Record{
		ID: "1", Job: "1", Step: api.MainStep, State: api.Running, Steps: make([]api.Record, 2),
		JobUsage: &api.Usage{CPUUSec: new(uint64(30e6)), MemoryBytes: new(uint64(50 << 20))},
	}
	if text := why(job); !strings.Contains(text, "no command of its own") || !strings.Contains(text, "used 30s of CPU time, and holds 50M") {
		t.Error(text)
	}
}

func TestSummaryEfficiency(t *testing.T) {
	n := func(v uint64) *uint64 { return &v }
	lines := Summary(api.Record{
		Limits: api.Limits{MemoryBytes: n(1 << 30), CPUSet: new("0-3"), CPUQuotaPercent: n(200)},
		Usage:  api.Usage{WallUSec: n(10e6), CPUUSec: n(5e6), MemoryPeakBytes: n(1 << 29), MemorySampledPeakBytes: n(1 << 28)},
	})
	if have, want := lines[len(lines)-1], "  efficiency: cpu 25% of 2 CPUs, memory 25% to 50% of 1G"; have != want {
		t.Errorf("want %q, have %q", want, have)
	}
}

func TestPidsIsBlamedOnlyIfItMayHaveBeenReached(t *testing.T) {
	r := api.Record{ID: "1.0", Job: "1", Step: "0", State: api.StateFailed, PidsLimitHits: new(uint64(1)), Limits: api.Limits{Pids: new(uint64(4096))}}
	for peak, blamed := range map[*uint64]bool{nil: true, new(uint64(4096)): true, new(uint64(50)): false} {
		r.Usage.PidsPeak = peak
		if text := why(r); strings.Contains(text, "(--pids 4096)") != blamed || strings.Contains(text, "Raise --pids") != blamed {
			t.Errorf("want blamed %t in:\n%s", blamed, text)
		}
	}
}

func TestWhyOfAJobTellsOfAStepThatWasDeniedMemory(t *testing.T) {
	main := api.Record{ID: "1.main", Job: "1", Step: api.MainStep, State: api.Completed}
	whole := main
	whole.ID, whole.Steps = "1", []api.Record{main, {ID: "1.0", Job: "1", Step: "0", State: api.Completed, OOM: &api.OOM{HitWithoutKill: true}}}
	if text := why(whole); !strings.Contains(text, "the kernel killed nothing") {
		t.Error(text)
	}
}

func TestAStepThatRanOutOfTimeHearsThatItWasDeniedMemory(t *testing.T) {
	r := api.Record{ID: "1.0", Job: "1", Step: "0", State: api.Timeout, OOM: &api.OOM{HitWithoutKill: true}}
	for _, text := range []string{why(r), strings.Join(News(r), "\n")} {
		if !strings.Contains(text, "the kernel killed nothing") {
			t.Error(text)
		}
	}
}
