package job_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// failLimit begins a job with --best-effort, and has one of its limits fail.
func (c *scene) failLimit(request resources.Request, limit string, cause error) {
	c.send("", job.Start{Request: c.by(owner), JobID: "42", Owner: bob, Key: "main", Limits: request, BestEffort: true})
	for _, answer := range []job.Event{job.Spawned{Anchor: job.ProcessID{PID: 60}}, job.ScopeOpened{}, job.LimitsSet{Err: job.LimitError{Limit: limit, Err: cause}}} {
		c.send("main", answer)
	}
}

func TestBestEffortDropsNoLimitThatTheConfigurationDemands(t *testing.T) {
	one, memory := new(uint64(1)), api.Limits{MemoryBytes: new(uint64(mebibyte))}
	for _, c := range []struct {
		limit, setting string
		asked          api.Limits
		configure      func(*resources.Policy)
	}{
		{"mem", "the ceiling on memory", memory, func(p *resources.Policy) { p.Ceilings = memory }},
		{"mem", "memory.max_ram_percent", noLimits, func(p *resources.Policy) { p.Memory.MaxRAMPercent = new(float32(50)) }},
		{"pids", "the ceiling on pids", noLimits, func(p *resources.Policy) { p.Ceilings.Pids = one }},
		{"cpuset", "defaults.cpus", noLimits, func(p *resources.Policy) { p.Defaults.CPUs = one }},
		{"gres", "the ceiling on gres", api.Limits{Gres: new("gpu:1")}, func(p *resources.Policy) { p.Ceilings.Gres = new("gpu:1") }},
	} {
		for _, byRoot := range []bool{false, true} {
			policy := policyOf(bob)
			c.configure(&policy)
			request, err := resources.NewRequest(c.asked, resources.NewJob, byRoot, policy, (&world{}).node())
			if err != nil {
				t.Fatal(err)
			}
			s := newScene(t)
			s.failLimit(request, c.limit, cgroup.ErrUnsupported)
			if dropped := s.views["main"].Phase == job.Limiting; dropped != byRoot {
				t.Errorf("%s, by root %t: dropped is %t", c.setting, byRoot, dropped)
			} else if !byRoot {
				if s.send("main", job.Undone{}); api.CodeOf(s.reply.Err) != api.Unenforceable || !strings.Contains(s.reply.Err.Error(), c.setting) {
					t.Errorf("%s: the answer is %v", c.setting, s.reply.Err)
				}
			}
		}
	}
}

func TestBestEffortPutsNoJobOnReservedCPUs(t *testing.T) {
	node := (&world{}).node()
	node.ReservedCPUs = cgroup.CPUSet{0}
	request, err := resources.NewRequest(api.Limits{CPUSet: new("1")}, resources.NewJob, false, policyOf(bob), node)
	if err != nil {
		t.Fatal(err)
	}
	c := newScene(t)
	if c.failLimit(request, "cpuset", errors.New("a cpuset above forbids it")); c.views["main"].Phase != job.Undoing {
		t.Errorf("the job is in phase %d", c.views["main"].Phase)
	}
}

// update asks for new limits, and lets the kernel take them.
func (c *scene) update(key string, asked api.Limits) (job.ChangeLimits, error) {
	purpose := resources.StepUpdate
	if key == api.MainStep {
		purpose = resources.JobUpdate
	}
	delete(c.asked, key)
	c.send(key, job.Update{Request: c.by(owner), Limits: c.limits(asked, purpose)})
	change, granted := c.asked[key].(job.ChangeLimits)
	if granted {
		c.send(key, job.LimitsChanged{})
	}
	return change, c.reply.Err
}

func TestLiftingMemoryLiftsTheSwapOnTopOfIt(t *testing.T) {
	none, some := new(uint64(0)), new(uint64(mebibyte))
	c := newScene(t)
	c.start("main", 0, api.Limits{MemoryBytes: some, SwapBytes: some})
	c.start("bare", 1, api.Limits{SwapBytes: none})
	c.start("own", 1, api.Limits{MemoryBytes: some, SwapBytes: none})
	change, err := c.update("main", api.Limits{MemoryBytes: none})
	if warnings := c.reply.Result.Warnings; err != nil || len(warnings) != 1 || !strings.Contains(warnings[0], "--swap of step 42.bare") {
		t.Fatalf("the answer is %q, %v", warnings, err)
	}
	for _, step := range change.Steps {
		have, keeps := c.record(step.Step).Limits, step.Step == "own"
		if (have.MemoryBytes != nil) != keeps || (have.SwapBytes != nil) != keeps || step.After.Has(cgroup.Swap) != keeps {
			t.Errorf("%s has %s, and the kernel %s", step.Step, toJSON(have), toJSON(step.After))
		}
	}
}

func TestALiftedLimitIsNoLongerUnenforced(t *testing.T) {
	c := newScene(t)
	c.failLimit(c.limits(api.Limits{Pids: new(uint64(9))}, resources.NewJob), "pids", cgroup.ErrUnsupported)
	c.send("main", job.LimitsSet{})
	c.send("main", job.Moved{})
	for _, step := range []struct {
		asked api.Limits
		want  string
	}{{tenSeconds, "pids"}, {api.Limits{Pids: new(uint64(0))}, ""}} {
		if _, err := c.update("main", step.asked); err != nil || strings.Join(c.record("main").Unenforced, " ") != step.want {
			t.Errorf("want %q, have %q and %v", step.want, c.record("main").Unenforced, err)
		}
	}
}

func TestAffinityIsClearedOnlyWhereCPUsWereAskedFor(t *testing.T) {
	c := newScene(t)
	count := func(n uint64) api.Limits { return api.Limits{CPUs: &n} }
	starts := func(name string, asked api.Limits, want bool) {
		t.Helper()
		if c.start(name, 1, asked); c.asked[name].(job.Move).ClearAffinity != want {
			t.Errorf("%s: want ClearAffinity %t", name, want)
		}
	}
	updates := func(asked api.Limits, want string) {
		t.Helper()
		change, err := c.update("main", asked)
		var cleared []string
		for _, step := range change.Steps {
			if step.ClearAffinity {
				cleared = append(cleared, step.Step)
			}
		}
		if err != nil || strings.Join(cleared, " ") != want {
			t.Errorf("want %q cleared, have %q and %v", want, cleared, err)
		}
	}
	starts("main", noLimits, false)
	starts("own", count(1), true)
	updates(count(2), "main")
	starts("sharing", noLimits, true)
	for _, enclose := range []bool{false, true} {
		c.send("sharing", job.MoveIn{Request: c.by(owner), Processes: []job.ProcessID{{PID: 90}}, Enclose: enclose})
		if c.asked["sharing"].(job.Move).ClearAffinity == enclose {
			t.Errorf("with Enclose %t, ClearAffinity is too", enclose)
		}
		c.send("sharing", job.Moved{})
	}
	updates(tenSeconds, "")
	updates(count(0), "")
}
