package job_test

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

const (
	movesPerRun = 120
	bootedAt    = 100 * time.Second
	never       = time.Duration(math.MaxInt64 / 2)
	// quietSpell is longer than any wait of the core's, with the longest grace on top.
	quietSpell = 5 * time.Minute
)

// A plan decides a run. A new one has no moves: they are made up as the run goes, and recorded.
type plan struct {
	seed uint64
	conditions
	moves    []move
	recorded bool
}

// conditions are those of the node, for the whole run.
type conditions struct {
	failPercent, slowPercent, saveFailPercent int
	// lacks names a limit that the kernel does not have.
	lacks                  string
	answerFirst, sharedCap bool
	reservesMemory         bool
}

func newPlan(seed uint64) plan {
	d := newDice(seed)
	return plan{seed: seed, conditions: conditions{
		failPercent: pick(d, 0, 0, 1, 3, 10), slowPercent: pick(d, 0, 2, 5, 20), saveFailPercent: pick(d, 0, 0, 0, 1, 5),
		lacks: pick(d, "", "", "", pick(d, string(cgroup.Memory), string(cgroup.Swap), string(cgroup.Pids), string(cgroup.CPUs),
			job.GresFlag, job.OOMKillStepFlag, job.MemoryCapFlag)),
		answerFirst: d.percent(70), sharedCap: d.percent(70), reservesMemory: d.percent(30),
	}}
}

// Each move and each step has dice of its own, so that it fares alike when others are left out.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) percent(chance int) bool { return d.IntN(100) < chance }

// span makes each order of magnitude equally likely, so that things meet at every scale.
func (d dice) span(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Exp(d.Float64()*math.Log(float64(most)/float64(least))))
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// A world is one run.
type world struct {
	plan plan
	now  time.Duration
	// wallOffset is what the wall clock has been set by.
	wallOffset time.Duration
	agenda     agenda
	scheduled  int
	// calm says that faults have stopped.
	calm bool

	kernel
	shell
	// watched are values that the core has given away, and must never change.
	watched []snapshot
	// recordCopy is checkFinal's.
	recordCopy api.Record

	seen   tally
	trace  *strings.Builder
	broken *violation
}

type violation struct{ rule, detail string }

func newWorld(p plan, seen tally) *world {
	return &world{plan: p, now: bootedAt, seen: seen, kernel: newKernel(), shell: newShell()}
}

func (w *world) run() {
	defer func() {
		if problem := recover(); problem != nil && w.broken == nil {
			w.broken = &violation{"nothing panics", fmt.Sprintf("%v\n%s", problem, debug.Stack())}
		}
	}()
	w.seen["runs"]++
	if w.plan.recorded {
		for _, m := range w.plan.moves {
			w.play(m)
		}
	} else {
		w.plan.recorded = true
		for d := newDice(^w.plan.seed); len(w.plan.moves) < movesPerRun; {
			w.runUntil(w.now + d.span(100*time.Microsecond, 3*time.Second))
			m := w.inventMove(d)
			w.plan.moves = append(w.plan.moves, m)
			w.play(m)
		}
	}
	w.windDown()
}

// windDown stops the faults, and then takes away one excuse after another for a step to be left.
func (w *world) windDown() {
	w.runUntil(w.now + 10*time.Second)
	w.calm, w.crashIn = true, 0
	w.runUntil(w.now + quietSpell)
	w.checkAtRest()

	w.note("root cancels every job")
	for _, s := range w.liveSteps() {
		if s.isMain() {
			w.cancel(s, root, nil)
		}
	}
	w.runUntil(w.now + quietSpell)
	w.checkOnlyStuckStepsAreLeft()

	w.note("the kernel lets go")
	for _, s := range w.liveSteps() {
		w.unblock(s)
	}
	w.runUntil(w.now + quietSpell)
	w.checkNothingIsLeft()
}

// require ends the run if a rule is broken.
func (w *world) require(holds bool, rule string, s *step) {
	if !holds {
		w.fail(rule, "%v", s)
	}
}

func (w *world) fail(rule, format string, args ...any) {
	w.broken = &violation{rule, fmt.Sprintf("at %v: ", w.now-bootedAt) + fmt.Sprintf(format, args...)}
	panic(w.broken)
}

func (w *world) instant() job.Instant {
	return job.Instant{Mono: w.now, Wall: time.Unix(1_800_000_000, int64(w.now+w.wallOffset)).UTC()}
}

type appointment struct {
	at    time.Duration
	order int
	// manager is the one with which it dies, or 0.
	manager int
	do      func()
}

type agenda []*appointment

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || (a[i].at == a[j].at && a[i].order < a[j].order)
}
func (a *agenda) Push(x any) { *a = append(*a, x.(*appointment)) }
func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// after has something happen outside the manager.
func (w *world) after(delay time.Duration, do func()) { w.schedule(delay, 0, do) }

// inManager has something happen unless the manager crashes first.
func (w *world) inManager(delay time.Duration, do func()) {
	if w.up {
		w.schedule(delay, w.manager, do)
	}
}

func (w *world) schedule(delay time.Duration, manager int, do func()) {
	w.scheduled++
	heap.Push(&w.agenda, &appointment{w.now + delay, w.scheduled, manager, do})
}

func (w *world) runUntil(end time.Duration) {
	for len(w.agenda) > 0 && w.agenda[0].at <= end {
		next := heap.Pop(&w.agenda).(*appointment)
		if next.manager == 0 || (w.up && next.manager == w.manager) {
			w.passTime(next.at)
			next.do()
		}
		if w.scheduled > 1000*movesPerRun {
			w.fail("the manager comes to rest", "it is still busy")
		}
	}
	w.passTime(end)
}

// delay is how long something takes for a step.
func (w *world) delay(s *step) time.Duration {
	if s.dice.percent(w.plan.slowPercent) && !w.calm {
		return s.dice.span(20*time.Millisecond, 8*time.Second)
	}
	return s.dice.span(50*time.Microsecond, 20*time.Millisecond)
}

func (w *world) fails(s *step) bool { return s.dice.percent(w.plan.failPercent) && !w.calm }

func (w *world) note(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%11.6f  %s\n", (w.now - bootedAt).Seconds(), fmt.Sprintf(format, args...))
	}
}

// describe writes an event or an action with its type, and without what is zero or bulky.
func describe(value any) string {
	switch v := value.(type) {
	case job.Save:
		return fmt.Sprintf("Save{%s %s}", v.State.Phase, v.State.Record.State)
	case job.Archive:
		return fmt.Sprintf("Archive{%s Released:%t}", v.State.Record.State, v.Released)
	case job.Announce:
		return fmt.Sprintf("Announce{%s %s}", v.Event.Type, v.Event.Record.State)
	case job.SetTimer:
		return fmt.Sprintf("SetTimer{%.6f}", max(0, v.At-bootedAt).Seconds())
	}
	return reflect.TypeOf(value).Name() + describeValue(reflect.ValueOf(value))
}

func describeValue(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case error:
		return fmt.Sprintf("%.70q", value)
	case fmt.Stringer:
		return value.String()
	}
	var parts []string
	switch v.Kind() {
	case reflect.Pointer:
		return describeValue(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			parts = append(parts, describeValue(v.Index(i)))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case reflect.Struct:
		for field, value := range v.Fields() {
			const bulky = " Record Result Saved Claim Node Asked Deadline Command Devices Usage "
			if field.IsExported() && !value.IsZero() && !strings.Contains(bulky, " "+field.Name+" ") {
				parts = append(parts, field.Name+":"+describeValue(value))
			}
		}
		return "{" + strings.Join(parts, " ") + "}"
	}
	return fmt.Sprint(v)
}
