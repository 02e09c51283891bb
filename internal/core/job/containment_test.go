package job_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

var (
	allAbilities = job.Abilities{Mounts: true, Delegation: true, SeesEscapes: true}
	contained    = api.Limits{Contain: new(true)}
	privateTmp   = api.Limits{PrivateTmp: new(true)}
	delegated    = api.Limits{Delegate: new(true)}
)

// try takes a start as far as it gets on a kernel that refuses nothing.
func (c *scene) try(name string, start job.Start, asked api.Limits) {
	purpose := resources.NewStep
	if name == api.MainStep {
		purpose = resources.NewJob
	}
	start.Request, start.JobID, start.Owner, start.Key, start.Name, start.Limits = c.by(owner), "42", bob, name, name, c.limits(asked, purpose)
	for answer := job.Event(start); answer != nil; {
		key := name
		if _, first := answer.(job.Start); first {
			key = ""
		}
		delete(c.asked, name)
		c.send(key, answer)
		switch c.asked[name].(type) {
		case job.Spawn:
			spawned := job.Spawned{Anchor: job.ProcessID{PID: 60}}
			if start.Tasks > 0 && !start.Detached {
				spawned.Client = &job.ProcessID{PID: owner.PID}
			}
			answer = spawned
		case job.OpenScope:
			answer = job.ScopeOpened{}
		case job.SetLimits:
			answer = job.LimitsSet{}
		case job.ForkTasks:
			answer = job.TasksForked{Tasks: make([]job.ProcessID, start.Tasks)}
		case job.Move:
			answer = job.Moved{}
		case job.ReleaseTasks:
			answer = job.TasksReleased{}
		default:
			answer = nil
		}
	}
}

// outcome is the code of a refusal, or else the switches in force and then those that are unenforced.
func (c *scene) outcome() string {
	if c.reply.Err != nil {
		return string(api.CodeOf(c.reply.Err))
	}
	r := c.reply.Result.Record
	var words []string
	for i, on := range []*bool{r.Limits.Contain, r.Limits.PrivateTmp, r.Limits.Delegate} {
		if limits.On(on) {
			words = append(words, []string{"contain", "private-tmp", "delegate"}[i])
		}
	}
	return strings.Join(words, " ") + " | " + strings.Join(r.Unenforced, " ")
}

func TestWhatCannotBeContainedIsRefusedOrListed(t *testing.T) {
	detached, lenient := job.Start{Tasks: 1, Detached: true}, job.Start{Tasks: 1, Detached: true, BestEffort: true}
	ownManager, version1 := job.Abilities{Delegation: true}, job.Abilities{Mounts: true, SeesEscapes: true}
	for _, c := range []struct {
		name  string
		can   job.Abilities
		ofJob *api.Limits // nil if the start is that of the job
		start job.Start
		asked api.Limits
		want  string
	}{
		{"all of it", allAbilities, nil, detached, contained, "contain private-tmp delegate | "},
		{"held tasks", allAbilities, nil, job.Start{Tasks: 1}, privateTmp, "NeedsRelay"},
		{"held tasks need no mounts to be delegated", allAbilities, nil, job.Start{Tasks: 1}, delegated, "delegate | "},
		{"relayed tasks", allAbilities, nil, job.Start{Tasks: 1, Relayed: true}, privateTmp, "private-tmp | "},
		{"no room for their threads", allAbilities, nil, job.Start{Tasks: 2, Relayed: true}, api.Limits{PrivateTmp: new(true), Pids: new(uint64(15))}, "InvalidArgument"},
		{"a user's own manager", ownManager, nil, detached, privateTmp, "Unenforceable"},
		{"the same with best effort", ownManager, nil, lenient, contained, "delegate | contain private-tmp"},
		{"delegation on v1", version1, nil, detached, delegated, "Unenforceable"},
		{"implied delegation on v1", version1, nil, detached, contained, "contain private-tmp | delegate"},
		{"no watch", job.Abilities{Mounts: true, Delegation: true}, nil, detached, contained, "contain private-tmp delegate | escaped-processes"},
		{"a step has what its job has", allAbilities, &contained, detached, api.Limits{Contain: new(false)}, "contain private-tmp delegate | "},
		{"a step cannot have its own directories", allAbilities, &noLimits, detached, privateTmp, "Unenforceable"},
		{"nor its own size", allAbilities, &privateTmp, detached, api.Limits{PrivateTmpBytes: new(uint64(mebibyte))}, "InvalidArgument"},
		{"but it can be delegated", allAbilities, &noLimits, detached, delegated, "delegate | "},
		{"or be contained in the job's", allAbilities, &privateTmp, detached, contained, "contain private-tmp delegate | "},
		{"adopted processes", allAbilities, &contained, job.Start{}, noLimits, "contain delegate | private-tmp"},
		{"a step of a job that went without", ownManager, &contained, detached, noLimits, "delegate | contain private-tmp"},
	} {
		s, name := newSceneWith(t, c.can), api.MainStep
		if c.ofJob != nil {
			s.try(name, job.Start{BestEffort: true}, *c.ofJob)
			name = "step"
		}
		if s.try(name, c.start, c.asked); s.outcome() != c.want {
			t.Errorf("%s: want %q, have %q (%v)", c.name, c.want, s.outcome(), s.reply.Err)
		}
	}
}

func TestNoProcessIsMovedIntoPrivateDirectories(t *testing.T) {
	s := newSceneWith(t, allAbilities)
	s.try("main", job.Start{}, privateTmp)
	s.on("main", job.MoveIn{Request: s.by(owner), Processes: []job.ProcessID{{PID: 70}}}, "Reply{WrongState}")
}

func TestRelayedStatusesComeFromTheAnchorAlone(t *testing.T) {
	s := newSceneWith(t, allAbilities)
	s.try("main", job.Start{Tasks: 1, Relayed: true}, privateTmp)
	s.on("main", job.ReportExit{Request: s.by(owner), Statuses: []uint32{0}}, "Reply{AccessDenied}")
	s.send("main", job.EndedOutside{Cause: api.EndClientGone})
	s.clear("main")
	s.send("main", job.AnchorAnswered{Statuses: []uint32{15}})
	s.clear("main")
	s.expectEnd("main", api.Cancelled, api.EndClientGone)
	if signal := *cmp.Or(s.record("main").Signal, new(0)); signal != 15 {
		t.Errorf("the signal is %d", signal)
	}
}

func TestEscapesAreCountedOnceAndSurviveACrash(t *testing.T) {
	s := newSceneWith(t, allAbilities)
	if s.start("main", 1, noLimits); s.record("main").Escaped == nil {
		t.Fatal("a step that is watched says that nothing is known")
	}
	for _, pid := range []int{100, 100, 101} {
		s.send("main", job.Escaped{Escape: api.Escape{PID: pid, Comm: "tmux\xff", Cgroup: "/elsewhere"}})
	}
	s.crash(0)
	s.send("", job.Recovered{Steps: []job.Found{{Saved: s.found("main").Saved, Unwatched: true}}})
	want := []api.Escape{{PID: 100, Comm: "tmux\uFFFD", Cgroup: "/elsewhere"}, {PID: 101, Comm: "tmux\uFFFD", Cgroup: "/elsewhere"}}
	if r := s.record("main"); r.Escapes != 2 || !slices.Equal(r.Escaped, want) {
		t.Fatalf("have %d: %v", r.Escapes, r.Escaped)
	}
	for pid := range 100 {
		s.send("main", job.Escaped{Escape: api.Escape{PID: 200 + pid}})
	}
	if r := s.record("main"); r.Escapes != 102 || len(r.Escaped) != 16 {
		t.Fatalf("have %d, of which %d are named", r.Escapes, len(r.Escaped))
	}
}

func TestAGapInTheWatchIsNotRecordedAsNoEscape(t *testing.T) {
	for _, unwatched := range []bool{false, true} {
		s := newSceneWith(t, allAbilities)
		s.start("main", 1, noLimits)
		s.crash(0)
		s.send("", job.Recovered{Steps: []job.Found{{Saved: s.found("main").Saved, Unwatched: unwatched}}})
		// The next manager takes over an unbroken watch, and must not forget the gap before it.
		s.crash(0)
		s.send("", job.Recovered{Steps: []job.Found{s.found("main")}})
		if escaped := s.record("main").Escaped; (escaped == nil) != unwatched {
			t.Errorf("unwatched is %t, and the record has %#v", unwatched, escaped)
		}
	}
}
