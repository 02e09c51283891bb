package job_test

import (
	"strconv"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/access"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/cores"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/oomd"
)

const (
	mebibyte  = 1 << 20
	longGrace = time.Minute

	// The ceilings of each user.
	mostMemory = 1024 * mebibyte
	mostCPUs   = 4
	mostGPUs   = 2
	mostTime   = 20 * time.Second
	mostSteps  = 12
	// alice has ceilings, and bob has none.
	alice, bob = 1001, 1002
)

var root = access.Caller{PID: 1}

// gpus are any three devices that every machine has. Nothing opens them.
var gpus = sync.OnceValue(func() gres.Pool {
	return gres.Survey([]gres.Entry{{Name: "gpu", Files: []string{"/dev/null", "/dev/zero", "/dev/full"}}}, cgroup.StatDevice)
})

var allGPURules = sync.OnceValue(func() []cgroup.DeviceRule { return gpus().Denied(nil) })

func (w *world) node() resources.Node {
	cpus := cgroup.CPUSet{0, 1, 2, 3, 4, 5}
	node := resources.Node{
		Online: cpus, Memory: 4096 * mebibyte, Pool: gpus(),
		Topology: cores.Topology{Cores: []cgroup.CPUSet{{0, 1}, {2, 3}, {4, 5}}, Nodes: []cgroup.CPUSet{cpus}},
	}
	if w.plan.reservesMemory {
		node.ReservedMemory = 512 * mebibyte
	}
	return node
}

func policyOf(owner uint32) resources.Policy {
	policy := resources.Policy{Grace: 2 * time.Second, StuckAfter: 3 * time.Second, MaxSteps: mostSteps, Memory: limits.ExactMemory()}
	if owner == alice {
		policy.Defaults.MemoryBytes = new(uint64(256 * mebibyte))
		policy.Ceilings = api.Limits{
			MemoryBytes: new(uint64(mostMemory)), CPUs: new(uint64(mostCPUs)),
			Gres: new("gpu:" + strconv.Itoa(mostGPUs)), TimeUSec: quantity.USec(mostTime),
		}
	}
	return policy
}

// A move is one thing that is done to the node from outside.
type move struct {
	at   time.Duration
	kind *moveKind
	// key is for the step that the move may start, and target is the step that it is about.
	key, target string
	seed        uint64
}

type moveKind struct {
	name   string
	weight int
	play   func(w *world, s *step, m move, d dice)
}

var (
	newJob    = &moveKind{"new job", 110, (*world).playNewJob}
	moveKinds = []*moveKind{
		newJob,
		{"new step", 440, (*world).playNewStep},
		{"cancel", 45, func(w *world, s *step, _ move, d dice) { w.cancel(s, someone(s, d), someGrace(d)) }},
		{"finish", 30, (*world).playFinish},
		{"suspend", 45, func(w *world, s *step, _ move, d dice) {
			w.ask(s, someone(s, d), func(r job.Request) job.Event { return job.Suspend{Request: r} })
		}},
		{"resume", 60, func(w *world, s *step, _ move, d dice) {
			w.ask(s, someone(s, d), func(r job.Request) job.Event { return job.Resume{Request: r} })
		}},
		{"update", 70, (*world).playUpdate},
		{"move in", 20, func(w *world, s *step, _ move, d dice) { w.moveIn(s, someone(s, d), s.start.Supervisor != nil) }},
		{"false report of an exit", 5, (*world).playFalseReport},
		{"supervisor falls silent", 10, (*world).playSilentSupervisor},
		{"Slurm's step ends", 10, (*world).playSlurmEnd},
		{"client dies", 12, (*world).playClientDeath},
		{"client is stopped", 12, (*world).playClientStop},
		{"systemctl freeze", 8, func(w *world, s *step, _ move, _ dice) { w.systemctlFreeze(s, true) }},
		{"systemctl thaw", 8, func(w *world, s *step, _ move, _ dice) { w.systemctlFreeze(s, false) }},
		{"systemctl stop", 8, (*world).playStop},
		{"systemctl kill", 6, (*world).playScopeKill},
		{"root writes to cgroup.procs", 6, (*world).playIntrusion},
		{"OOM kill", 45, (*world).playOOM},
		{"thrashing", 8, (*world).playThrashing},
		{"sample", 10, (*world).playSample},
		{"blocked in the kernel", 15, (*world).playBlock},
		{"wall clock jumps", 5, func(w *world, _ *step, _ move, d dice) { w.wallOffset = time.Duration(d.IntN(2000)-1000) * time.Hour }},
		{"crash", 15, (*world).playCrash},
	}
)

func (w *world) inventMove(d dice) move {
	m := move{at: w.now, kind: newJob, key: "k" + strconv.Itoa(len(w.plan.moves)), seed: d.Uint64()}
	if len(w.live) == 0 {
		return m
	}
	total := 0
	for _, kind := range moveKinds {
		if total += kind.weight; d.IntN(total) < kind.weight {
			m.kind = kind
		}
	}
	// Moves that follow each other often meet in one job.
	target := pick(d, w.live...)
	if last := w.steps[w.plan.moves[len(w.plan.moves)-1].target]; last != nil && last.job.core != nil && m.kind.name != "new step" && d.percent(50) {
		target = pick(d, last, last.job.main, last.job.members[len(last.job.members)-1])
	}
	for tries := 0; m.kind.name == "new step" && tries < 3 && target.job.main.view.Record.State != api.Running; tries++ {
		target = pick(d, w.live...)
	}
	m.target = target.key
	return m
}

func (w *world) play(m move) {
	w.runUntil(m.at)
	s := w.steps[m.target]
	if m.kind == newJob {
		s = nil
	} else if s == nil {
		return
	}
	if w.trace != nil {
		w.note("* %s %s", m.kind.name, m.target)
	}
	m.kind.play(w, s, m, newDice(m.seed))
}

// someone is a caller who may use a step's job.
func someone(s *step, d dice) access.Caller {
	return pick(d, root, access.Caller{UID: s.job.owner, PID: 2}, access.Caller{UID: s.job.owner, PID: 2})
}

func someGrace(d dice) *time.Duration {
	return pick(d, nil, nil, new(time.Duration(0)), new(time.Second), new(longGrace))
}

func someLimits(d dice, chance int) (asked api.Limits) {
	maybe := func(choices ...uint64) *uint64 {
		if !d.percent(chance) {
			return nil
		}
		return new(pick(d, choices...))
	}
	const second = uint64(time.Second / time.Microsecond)
	asked.MemoryBytes, asked.Pids = maybe(64*mebibyte, 128*mebibyte, 256*mebibyte, 768*mebibyte), maybe(2, 10, 100)
	asked.CPUs, asked.TimeUSec = maybe(1, 1, 2, 3), maybe(second/10, second, 3*second, 10*second, 30*second)
	asked.WaitStragglersUSec = maybe(0, second, 60*second)
	asked.GraceUSec = maybe(0, second/5, second, 60*second)
	if d.percent(chance / 2) {
		asked.OOMKillStep = new(d.percent(70))
	}
	return asked
}

func (w *world) playNewJob(_ *step, m move, d dice) {
	j := &slice{id: pick(d, "again", m.key[1:], m.key[1:]), owner: pick[uint32](d, alice, alice, bob, bob, 0)}
	if w.up && w.jobs[j.id] == nil {
		w.start(j, m.key, d, resources.NewJob)
	}
}

func (w *world) playNewStep(s *step, m move, d dice) {
	if w.up && s.job.core != nil {
		w.start(s.job, m.key, d, resources.NewStep)
	}
}

func (w *world) start(j *slice, key string, d dice, purpose resources.Purpose) {
	s := &step{key: key, job: j, dice: newDice(d.Uint64()), program: program{
		runsFor: d.span(time.Millisecond, 10*time.Second), exits: pick[uint32](d, 0, 0, 0, 3*exitCode, 11),
		needsAfterTerm: pick(d, never, d.span(time.Millisecond, 3*time.Second), time.Millisecond),
		leavesOthers:   d.percent(15), opaque: d.percent(20),
	}}
	start := job.Start{JobID: j.id, Owner: j.owner, Key: key, BestEffort: d.percent(50)}
	start.Caller = pick(d, someone(s, d), access.Caller{UID: j.owner})
	asked, commandless := someLimits(d, 8), d.percent(10)
	if purpose == resources.NewJob {
		asked, commandless, s.runsFor = someLimits(d, 25), d.percent(60), d.span(100*time.Millisecond, time.Minute)
	} else if start.Name = pick(d, "", "", "", "", "", "solve", "again"); commandless && d.percent(30) {
		start.Name = api.ExternStep
	}
	if d.percent(8) || (purpose == resources.NewJob && d.percent(20)) {
		asked.Gres = new(pick(d, "gpu:1", "gpu:1", "gpu:2"))
	}
	s.client = w.newProcesses(1)[0]
	if start.Caller.PID = s.client.PID; !commandless {
		start.Command, start.Tasks, start.Detached = []api.Text{api.Text("work")}, pick(d, 1, 1, 3), d.percent(40)
		start.Relayed = !start.Detached && d.percent(25)
	} else if purpose == resources.NewStep && d.percent(70) {
		start.Supervisor = &s.client
	}
	var err error
	if start.Limits, err = resources.NewRequest(asked, purpose, start.Caller.Root(), policyOf(j.owner), w.node()); err != nil {
		return
	}
	if s.start = start; s.attached() {
		s.taskIDs, s.tasks = w.newProcesses(start.Tasks), held
	}
	if purpose == resources.NewJob {
		j.main, j.core, w.jobs[j.id] = s, job.New(w.traits()), j
	}
	s.history = newHistory(s)
	w.steps[key], w.all, w.live, j.members = s, append(w.all, s), append(w.live, s), append(j.members, s)
	w.ask(s, start.Caller, func(r job.Request) job.Event { start.Request = r; return start })
}

func (w *world) cancel(s *step, caller access.Caller, grace *time.Duration) {
	w.ask(s, caller, func(r job.Request) job.Event {
		s.askedToEnd(caller, grace)
		return job.Cancel{Request: r, Grace: grace}
	})
}

func (w *world) playFinish(s *step, _ move, d dice) {
	caller, grace, status := pick(d, s.start.Caller, someone(s, d)), someGrace(d), pick[uint32](d, 0, exitCode)
	w.ask(s, caller, func(r job.Request) job.Event {
		if s.start.Tasks == 0 && caller.ActsAs(s.start.Caller.UID) {
			s.askedToEnd(caller, grace)
			s.toldStatuses = append(s.toldStatuses, status)
		}
		exit := s.exit()
		exit.Statuses = []uint32{status}
		return job.Finish{Request: r, Exit: exit, Grace: grace}
	})
}

func (w *world) playUpdate(s *step, _ move, d dice) {
	caller, asked, purpose := someone(s, d), someLimits(d, 30), resources.JobUpdate
	if !s.isMain() {
		// The model tells by a step's start whether its CPUs are its own.
		if purpose = resources.StepUpdate; s.start.Limits.Limits.CPUs == nil {
			asked.CPUs = nil
		}
	}
	if s.isMain() && d.percent(30) {
		asked = api.Limits{CPUs: new(pick[uint64](d, 1, 2, 3))}
	}
	request, err := resources.NewRequest(asked, purpose, caller.Root(), policyOf(s.job.owner), w.node())
	if err != nil {
		return
	}
	w.ask(s, caller, func(r job.Request) job.Event {
		s.job.raisedByRoot = s.job.raisedByRoot || caller.Root()
		return job.Update{Request: r, Limits: request, BestEffort: d.percent(50), HeldBytes: pick[uint64](d, 0, 0, 100*mebibyte)}
	})
}

func (w *world) moveIn(s *step, caller access.Caller, enclose bool) {
	w.ask(s, caller, func(r job.Request) job.Event {
		return job.MoveIn{Request: r, Processes: w.newProcesses(1), Enclose: enclose}
	})
}

func (w *world) playFalseReport(s *step, _ move, d dice) {
	w.ask(s, someone(s, d), func(r job.Request) job.Event {
		return job.ReportExit{Request: r, Statuses: make([]uint32, s.start.Tasks)}
	})
}

// playSlurmEnd is for jobs without a command, as those inside Slurm's are.
func (w *world) playSlurmEnd(s *step, _ move, _ dice) {
	if main := s.job.main; main.start.Tasks == 0 && main.supervised {
		main.killedOutside, main.slurmEnded = true, true
		w.tell(main, job.EndedOutside{Cause: api.EndSlurmStep})
	}
}

func (w *world) playSilentSupervisor(s *step, _ move, d dice) {
	if s.start.Supervisor == nil || !s.supervised {
		return
	}
	if d.percent(30) {
		s.killedOutside = true
		w.tell(s, job.EndedOutside{Cause: api.EndKilled})
		return
	}
	if s.toldStatuses = append(s.toldStatuses, byKill); s.start.Name == api.ExternStep {
		s.toldStatuses = append(s.toldStatuses, 0)
	}
	exit := s.exit()
	exit.Statuses = []uint32{byKill}
	w.tell(s, job.SupervisorSilent{Exit: exit})
}

func (w *world) playClientDeath(s *step, _ move, d dice) {
	if !s.attached() && !s.start.Relayed && s.start.Supervisor == nil {
		return
	}
	if s.clientDead = true; s.tasks == held && s.attached() {
		w.endTasks(s, api.ExitFailure*exitCode)
	} else if d.percent(50) && !s.blocked {
		w.endTasks(s, byKill) // The signal went to the whole process group.
	}
	w.changed(s)
}

func (w *world) playClientStop(s *step, _ move, d dice) {
	s.clientStopped = true
	w.after(d.span(100*time.Millisecond, time.Minute), func() {
		s.clientStopped = false
		w.reportExit(s)
	})
}

func (w *world) systemctlFreeze(s *step, frozen bool) {
	if s.committed && s.hasPayload {
		s.frozenBySystemd, s.everFrozen = frozen, true
		// An end has begun once it is saved for the step or its job,
		// even if the manager crashed before it could show that.
		s.endedByRoot = s.endedByRoot && (s.ending != nil || s.disk.Record.Ending != nil || s.job.main.disk.Record.Ending != nil)
		w.changed(s)
	}
}

// systemd sends a SIGTERM of its own.
func (w *world) playStop(s *step, _ move, _ dice) {
	if s.hasScope && !s.stopping {
		s.stopping = true
		s.askedToEnd(root, nil)
		w.sigterm(s)
		w.changed(s)
	}
}

// Without its anchor, systemd removes the scope and the counters with it.
func (w *world) playScopeKill(s *step, _ move, _ dice) {
	if s.committed && s.hasScope && !s.blocked {
		w.sigkill(s)
		w.removeScope(s)
		w.changed(s)
	}
}

func (w *world) playIntrusion(s *step, _ move, _ dice) {
	// A Kill that is under way would take it along.
	if s.hasPayload && s.killAsked && !s.populated() {
		s.others, s.intruded = true, true
		s.signalled, s.warnedForGood = false, false // Those that had a SIGTERM are gone.
	}
}

func (w *world) playOOM(s *step, _ move, d dice) {
	if s.tasks != running || s.blocked {
		return
	}
	switch s.oomKills++; pick(d, oomd.StepLimit, oomd.JobLimit, oomd.Node) {
	case oomd.StepLimit:
		s.oomHits++
	case oomd.JobLimit:
		s.job.oomHits++
		for _, other := range s.job.members {
			other.sawJobHit = other.sawJobHit || other.watched
		}
	default:
		s.sawNodeOOM = true
	}
	if d.percent(50) {
		w.endTasks(s, byKill)
	}
	w.changed(s)
}

func (w *world) playThrashing(s *step, _ move, d dice) {
	act, began := d.percent(70), w.now
	for i := range 4 {
		w.inManager(time.Duration(i)*oomd.Window, func() {
			if s.supervised {
				reading := cgroup.Pressure{Stalled: w.now - began, LimitHits: uint64(w.now), Refaults: uint64(w.now)}
				w.tell(s, job.PressureRead{Pressure: reading, Threshold: oomd.Threshold{Percent: 50, For: oomd.Window}, Act: act})
			}
		})
	}
}

func (w *world) playSample(s *step, _ move, d dice) {
	if held := d.Uint64N(64 * mebibyte); s.supervised {
		w.tell(s, job.Sampled{HeldBytes: &held, JobHeldBytes: pick(d, nil, new(2*held))})
	}
}

func (w *world) playBlock(s *step, _ move, d dice) {
	if s.blocked = s.blocked || ((s.tasks == running || s.others) && !s.frozen()); d.percent(70) {
		w.after(d.span(time.Second, time.Minute), func() { w.unblock(s) })
	}
}

func (w *world) playCrash(_ *step, _ move, d dice) {
	w.crashIn, w.downtime = 1+d.IntN(60), d.span(time.Millisecond, 8*time.Second)
	w.savedByFirstRelease, w.losesJobState = d.percent(15), d.percent(3)
}
