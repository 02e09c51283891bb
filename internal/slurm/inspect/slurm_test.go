package inspect

import (
	"slices"
	"testing"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/oomd"
)

func TestParseID(t *testing.T) {
	for text, want := range map[string]string{
		"12": "12", "12.0": "12.0", "12.batch": "12.batch", "12.4294967291": "12.batch", "12.4294967292": "12.extern",
		"s5K1KKYAYG5D00.1": "s5K1KKYAYG5D00.1", "012.00": "12.0",
		"": "", "12.": "", "12_4": "", "12.main": "", "../1": "", "-1": "",
	} {
		if id, err := ParseID(text); id.String() != want || (err != nil) != (want == "") {
			t.Errorf("%q: want %q, have %q, %v", text, want, id, err)
		}
	}
}

func TestNames(t *testing.T) {
	for name, want := range map[string]bool{"job_7": true, "s5K1KKYAYG5D00": true, "system": false, "7": false, "job_x": false} {
		if _, ok := jobOfDirectory(name); ok != want {
			t.Errorf("%q: want %v", name, want)
		}
	}
}

func TestFaults(t *testing.T) {
	dirs, tasks, asleep := []string{"/job_1/step_0"}, []int{5}, &Stepd{State: "S"}
	for name, c := range map[string]struct {
		step    Step
		hidepid bool
		want    []Fault
	}{
		"running":    {step: Step{Cgroups: dirs, Stepd: asleep, Pids: tasks, occupied: true}},
		"no cgroups": {step: Step{Stepd: asleep}},
		"hidepid":    {step: Step{Cgroups: dirs, Pids: tasks, occupied: true}, hidepid: true},
		"stopped":    {step: Step{Cgroups: dirs, Stepd: &Stepd{State: "T"}}, want: []Fault{StepdStopped}},
		"outlived":   {step: Step{Cgroups: dirs, Stepd: asleep, stepdWait: unboundedWait}, want: []Fault{StepdOutlived}},
		"leaked":     {step: Step{Cgroups: dirs}, want: []Fault{Leaked}},
		"abandoned":  {step: Step{Cgroups: dirs, Pids: tasks, survivors: tasks, occupied: true}, want: []Fault{Unkillable, StepdMissing}},
	} {
		if got := c.step.faults(!c.hidepid); !slices.Equal(got, c.want) {
			t.Errorf("%s: want %v, have %v", name, c.want, got)
		}
	}
}

func TestOnlyLastingFaultsCount(t *testing.T) {
	steps := confirm(
		[]Step{{ID: ID{"1", "0"}, Faults: []Fault{Unkillable, StepdStopped}, survivors: []int{5}}},
		[]Step{{ID: ID{"1", "0"}, Faults: []Fault{Unkillable, StepdStopped}, survivors: []int{6}}, {ID: ID{"2", "0"}, Faults: []Fault{Leaked}}})
	if !slices.Equal(steps[0].Faults, []Fault{StepdStopped}) || steps[1].faulty() {
		t.Errorf("have %+v", steps)
	}
}

func TestAttributeOOM(t *testing.T) {
	for want, hits := range map[oomd.Cause][]uint64{
		oomd.StepLimit: {1, 0, 0}, oomd.JobLimit: {0, 0, 2}, oomd.ParentLimit: {0, 0, 0, 0, 1}, oomd.Node: {0, 0, 0}, oomd.Unknown: {1, 0, 1},
	} {
		report := cgroup.OOMReport{Complete: true}
		for _, n := range hits {
			report.Levels = append(report.Levels, cgroup.OOMLevel{Hits: n})
		}
		if oom := attributeOOM(report); oom.Cause != nil {
			t.Errorf("%v without a kill: have %s", hits, *oom.Cause)
		}
		report.Kills = 1
		if oom := attributeOOM(report); *oom.Cause != want {
			t.Errorf("%v: want %s, have %s", hits, want, *oom.Cause)
		}
	}
}
