package metrics

import (
	"maps"
	"runtime"
	"runtime/metrics"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/version"
	"github.com/stepmgr/stepmgr/oomd"
)

// startedStates returns the states of a step that has started and has not finished.
func startedStates() []api.State {
	return slices.DeleteFunc(api.States(), func(state api.State) bool { return state == api.Pending || state.Final() })
}

// writeNode writes the totals. It writes every state and cause even while its count is 0,
// because Prometheus's increase() would otherwise miss the first occurrence.
func (p *page) writeNode(mode string, live []api.Record, totals counters) {
	jobs, steps := map[string]bool{}, map[api.State]int{}
	for _, r := range live {
		jobs[r.Job] = true
		steps[r.State]++
	}
	p.family("info", gauge, "Always 1; the labels give stepmgr's version and the node's cgroup mode.")
	p.sample(1, label{"version", version.Version}, label{"mode", mode})
	p.family("jobs", gauge, "Live jobs.")
	p.sample(float64(len(jobs)))
	p.family("steps", gauge, "Live steps, by state.")
	for _, state := range startedStates() {
		p.sample(float64(steps[state]), label{"state", string(state)})
	}
	p.family("steps_started_total", counter, "Steps that started.")
	p.sample(float64(totals.started))
	p.family("steps_finished_total", counter, "Steps that finished, by final state.")
	for _, state := range api.States() {
		if state.Final() {
			p.sample(float64(totals.finished[state]), label{"state", string(state)})
		}
	}
	p.family("steps_stuck_total", counter, "Steps that SIGKILL did not empty by their deadline.")
	p.sample(float64(totals.stuck))
	p.family("stragglers_total", counter, "Processes that outlived their step's tasks and were ended.")
	p.sample(float64(totals.stragglers))

	p.family("oom_kills_total", counter, "Processes killed for lack of memory, by the cause of their step's first kill.")
	causes := []oomd.Cause{oomd.InnerLimit, oomd.StepLimit, oomd.JobLimit, oomd.ParentLimit, oomd.Node, oomd.Pressure, oomd.Unknown}
	causes = slices.AppendSeq(causes, maps.Keys(totals.oomKills))
	slices.Sort(causes)
	for _, cause := range slices.Compact(causes) {
		p.sample(float64(totals.oomKills[cause]), label{"cause", string(cause)})
	}
}

// writeManager writes the metrics that would reveal a leak in the manager itself.
func (p *page) writeManager() {
	p.family("manager_goroutines", gauge, "Goroutines of the manager.")
	p.sample(float64(runtime.NumGoroutine()))
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	p.family("manager_heap_live_bytes", gauge, "Memory of the manager that was in use at the last garbage collection.")
	p.sample(float64(heap[0].Value.Uint64()))
}
