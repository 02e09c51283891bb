package doctor

import (
	"context"
	"fmt"
)

// A Promise says whether one of stepmgr's five promises is kept on this node, and by what means.
type Promise struct {
	Number    int      `json:"number"`
	Name      string   `json:"name"`
	Status    Standing `json:"status"`
	Mechanism string   `json:"mechanism"`
}

// A Standing says whether a promise is kept.
type Standing string

// The standings.
const (
	Holds    Standing = "holds"
	Degraded Standing = "degraded"
	Unknown  Standing = "unknown"
)

func checkPromises(_ context.Context, s subject) (o outcome) {
	o.promises = promises(probe(s.layout))
	held := 0
	for _, p := range o.promises {
		switch p.Status {
		case Holds:
			held++
		case Degraded:
			o.add(PromiseDegraded, fmt.Sprintf("promise %d (%s) is degraded: %s", p.Number, p.Name, p.Mechanism), migratePlan)
		}
	}
	o.summary = fmt.Sprintf("%d of %d hold", held, len(o.promises))
	return o
}

func promises(f features) []Promise {
	all := []Promise{
		{Name: "Nothing is left"},
		{Name: "Cancel is quiet and complete"},
		{Name: "OOM verdicts are true"},
		{Name: "Nothing wedges"},
		{Name: "A limit is enforced or refused"},
	}
	for i, judge := range []func() (Standing, string){f.cleanup, f.cancel, f.verdicts, f.progress, f.limits} {
		all[i].Number = i + 1
		if all[i].Status, all[i].Mechanism = judge(); !f.writable {
			all[i].Status, all[i].Mechanism = Unknown, "no job can start without a writable cgroup mount"
		}
	}
	return all
}

func (f features) cleanup() (Standing, string) {
	if f.v2 {
		return Holds, "cgroup.events tells when a step is empty"
	}
	return Holds, "every v1 hierarchy is polled until a step is empty"
}

func (f features) cancel() (Standing, string) {
	switch {
	case f.kill == present:
		return Holds, "cgroup.kill, repeated until empty"
	case f.freeze == present:
		return Holds, "cgroup.freeze, SIGKILL and thaw, repeated until empty"
	case f.kill == undetermined:
		return Unknown, "no v2 cgroup exists to probe"
	case f.v1Freezer && !f.v2:
		return Holds, "the v1 freezer, SIGKILL and thaw, repeated until empty"
	}
	return Degraded, "SIGKILL is repeated without a freezer, so a step that forks fast can delay its end"
}

func (f features) verdicts() (Standing, string) {
	switch {
	case f.oomCounter == undetermined:
		return Unknown, "no memory cgroup exists to probe"
	case f.oomCounter == absent:
		return Degraded, "there is no oom_kill counter, so a record's oom is null"
	case !f.memoryOnV2:
		return Holds, "oom_kill in memory.oom_control; each level's notifications name the limit"
	case f.localEvents == present:
		return Holds, "oom_kill in memory.events; memory.events.local names the limit"
	}
	return Holds, "oom_kill in memory.events, summed over the step's cgroups"
}

func (f features) progress() (Standing, string) {
	if f.v2 {
		return Holds, "one manager waits on events, under deadlines"
	}
	return Holds, "one manager polls, under deadlines"
}

func (f features) limits() (Standing, string) {
	if f.swapLimit == absent && f.oomCounter != absent {
		return Holds, "each limit is read back from the kernel; --swap is refused"
	}
	return Holds, "each limit is read back from the kernel"
}
