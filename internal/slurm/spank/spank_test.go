package spank

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
	"github.com/stepmgr/stepmgr/oomd"
)

func TestCoreOrder(t *testing.T) {
	for name, machine := range map[string]struct {
		levels map[string][]string
		want   string
	}{
		"nothing known": {nil, "[0 1 2 3 4 5 6 7]"},
		"alternating sockets with threads": {map[string][]string{
			"topology/thread_siblings_list": {"0,4", "1,5", "2,6", "3,7"},
			"topology/core_siblings_list":   {"0,2,4,6", "1,3,5,7"},
		}, "[0,4 2,6 1,5 3,7]"},
		"alternating caches": {map[string][]string{
			"topology/core_siblings_list":  {"0-3", "4-7"},
			"cache/index3/shared_cpu_list": {"0,2", "1,3", "4,6", "5,7"},
		}, "[0 2 1 3 4 6 5 7]"},
	} {
		system := fstest.MapFS{"cpu/online": {Data: []byte("0-7\n")}}
		for file, lists := range machine.levels {
			for _, list := range lists {
				cpus, _ := cgroup.ParseCPUSet(list)
				for _, cpu := range cpus {
					system[fmt.Sprintf("cpu/cpu%d/%s", cpu, file)] = &fstest.MapFile{Data: []byte(list + "\n")}
				}
			}
		}
		if order, err := coreOrder(system); err != nil || fmt.Sprint(order) != machine.want {
			t.Errorf("%s: want %s, have %v, %v", name, machine.want, order, err)
		}
	}
}

func TestStepLimits(t *testing.T) {
	order := []cgroup.CPUSet{{0, 2}, {1, 3}}
	whole := Allocation{512, "0-1", "1,3"}
	for _, test := range []struct {
		name      string
		job, step Allocation
		want      string
	}{
		{"0", whole, Allocation{64, "1", "3"}, `[67108864,"1,3","gpu@3"]`},
		{"0", whole, Allocation{512, "0-1", ""}, `[null,"0-3","none"]`},
		{"batch", whole, Allocation{512, "0", "3"}, `[null,"0,2",null]`},
		{"0", Allocation{0, "0", ""}, Allocation{64, "", "0"}, `[67108864,null,null]`},
	} {
		_, step, err := Items{ID: inspect.ID{Step: test.name}, Job: test.job, Step: test.step}.limits(order)
		have, _ := json.Marshal([]any{step.MemoryBytes, step.CPUSet, step.Gres})
		if err != nil || string(have) != test.want {
			t.Errorf("%+v: have %s, %v", test, have, err)
		}
	}
	if _, _, err := (Items{Job: Allocation{Cores: "2"}}).limits(order); err == nil || !strings.Contains(err.Error(), "slurmd -C") {
		t.Errorf("a core that the node lacks: %v", err)
	}
}

func TestOnlyAHiddenKillOrTheScriptsFailsTheJob(t *testing.T) {
	killed := api.Record{OOM: &api.OOM{Kills: 1, Cause: new(oomd.StepLimit)}}
	for _, test := range []struct {
		step       string
		record     api.Record
		status     syscall.WaitStatus
		last, told bool
		want       string
	}{
		{"0", api.Record{OOM: &api.OOM{}}, 9, true, false, ""},
		{"0", api.Record{}, 0, true, false, ""},
		{"0", killed, 9, false, false, "say"},
		{"0", killed, 9, true, true, ""},
		{"0", killed, 0, true, false, "say fail-job"},
		{"batch", killed, 9, true, false, "say fail-job"},
	} {
		var reply strings.Builder
		items := Items{ID: inspect.ID{Job: "7", Step: test.step}, Statuses: []syscall.WaitStatus{0, test.status}, Told: test.told}
		Callback{Items: items, Reply: &reply}.reportOutcome(test.record, test.last)
		var verbs []string
		for line := range strings.Lines(reply.String()) {
			verbs = append(verbs, strings.Fields(line)[0])
		}
		if strings.Join(verbs, " ") != test.want {
			t.Errorf("%+v: have %q", test, reply.String())
		}
	}
}

func TestAnInheritedOOMKillStepDoesNotReachTheScript(t *testing.T) {
	for name, want := range map[string]bool{"batch": false, "0": true, "interactive": true} {
		_, step, err := Items{ID: inspect.ID{Step: name}, OOMKillStep: true}.limits(nil)
		if err != nil || *step.OOMKillStep != want {
			t.Errorf("step %s: want %v, have %v, %v", name, want, *step.OOMKillStep, err)
		}
	}
}

func TestOOMKillStepReachesTheOtherNodes(t *testing.T) {
	for _, test := range []struct {
		step             string
		kills            uint64
		flag, last, want bool
	}{
		{step: "0", kills: 1, flag: true, last: true, want: true},
		{step: "0", kills: 1, flag: true},
		{step: "0", kills: 1, last: true},
		{step: "0", flag: true, last: true},
		{step: "interactive", kills: 1, flag: true, last: true},
	} {
		var reply strings.Builder
		items := Items{ID: inspect.ID{Job: "7", Step: test.step}, Statuses: []syscall.WaitStatus{9}, Told: true, OOMKillStep: test.flag}
		Callback{Items: items, Reply: &reply}.reportOutcome(api.Record{OOM: &api.OOM{Kills: test.kills}}, test.last)
		if strings.HasPrefix(reply.String(), "kill-step") != test.want {
			t.Errorf("%+v: have %q", test, reply.String())
		}
	}
}

func TestStepsShareARunUntilItIsRetired(t *testing.T) {
	c := Callback{Items: Items{ID: inspect.ID{Job: "7"}}, Timeout: time.Minute, Runs: t.TempDir(), Manager: &client.Client{Socket: filepath.Join(t.TempDir(), "absent")}}
	runs := make([]run, 8)
	var steps sync.WaitGroup
	for i := range runs {
		steps.Go(func() { runs[i], _ = c.currentRun() })
	}
	steps.Wait()
	for _, r := range runs {
		if r != runs[0] || r.Key == "" {
			t.Fatalf("steps that start together have %v", runs)
		}
	}
	if err := c.Run(t.Context(), "epilog"); api.CodeOf(err) != api.Unavailable {
		t.Fatalf("an epilog without a manager: %v", err)
	}
	c.Job.GPUs = "1"
	if err := c.Run(t.Context(), "prolog"); err != nil {
		t.Fatal(err)
	}
	if next, err := c.currentRun(); err != nil || next.Key == runs[0].Key || next.GPUs != "1" {
		t.Errorf("after a requeue: %v, %v", next, err)
	}
	if owed, _ := filepath.Glob(filepath.Join(c.Runs, "*"+endedSuffix)); len(owed) != 1 {
		t.Errorf("the run that was not ended is remembered as %v", owed)
	}
}
