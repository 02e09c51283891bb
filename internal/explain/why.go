package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// maxSteps bounds how many of a job's steps are explained along with it.
const maxSteps = 8

// An Account says why a step ended as it did, or why it has not, in sentences
// that are safe to print.
type Account struct {
	Explanation []string `json:"explanation"`
	// Next lists what the user can try.
	Next []string `json:"next"`
}

// Circumstances holds the facts that an Account needs and that are not in the record.
type Circumstances struct {
	Now time.Time
	// User names a user, in text that is safe to print.
	User func(uid uint32) string
	// Foreign is true if the job belongs to someone other than the reader.
	Foreign bool
	// JobTimeUSec is the time limit of the step's job, if known.
	JobTimeUSec *uint64
	// Activity maps the key of a live step to what its processes are doing. A step may be missing.
	Activity map[string]Activity
	// ArrayJobs has the states of an array's jobs. It may be incomplete.
	ArrayJobs Tally
}

func (a *Account) say(format string, args ...any) {
	a.Explanation = append(a.Explanation, capitalize(fmt.Sprintf(format, args...)))
}

func capitalize(line string) string { return strings.ToUpper(line[:1]) + line[1:] }

func (a *Account) advise(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); !slices.Contains(a.Next, line) {
		a.Next = append(a.Next, line)
	}
}

// Why explains a step, an array or a job. For a job, it also explains each step that had trouble.
func Why(r api.Record, c Circumstances) Account {
	a := Account{Next: []string{}}
	if r.WholeArray() {
		a.array(r, c)
	} else {
		a.step(r, c)
		a.attempts(r, c)
	}
	if c.Foreign {
		a.say("%s.", Owner(r, c.User))
	}
	var troubled []api.Record
	for _, step := range r.Steps {
		// The job's own explanation already covers the main step, and the stuck step that
		// the job waits for.
		covered := step.Step == api.MainStep || (r.Stuck != nil && r.Stuck.Step == step.ID)
		if !covered && hadTrouble(step, c) {
			troubled = append(troubled, step)
		}
	}
	// Put the live steps first, since a problem that is still going on matters most.
	live := slices.DeleteFunc(slices.Clone(troubled), func(step api.Record) bool { return step.State.Final() })
	troubled = append(live, slices.DeleteFunc(troubled, func(step api.Record) bool { return !step.State.Final() })...)
	for _, step := range troubled[:min(len(troubled), maxSteps)] {
		a.step(step, c)
	}
	if len(troubled) > maxSteps {
		a.say("That leaves out %s with trouble; \"stepmgr status %s\" lists all.", quantity.FormatCount(len(troubled)-maxSteps, "step"), r.Job)
	}
	return a
}

func hadTrouble(r api.Record, c Circumstances) bool {
	ownTimeout := r.Ending != nil && r.Ending.Cause == api.EndTimeLimit
	return r.Stuck != nil || r.Pressure != nil || hasKills(r) || ownTimeout || r.State == api.StateFailed || r.State == api.Lost ||
		pidsLimit(r) != "" || hitWithoutKill(r) != "" || r.StragglersWorking || r.Escapes > 0 || len(c.Activity[r.Key].Blocked) > 0
}

func (a *Account) step(r api.Record, c Circumstances) {
	switch {
	case r.State == api.Stuck && r.Stuck != nil:
		a.stuck(r, c)
	case r.State == api.Pending:
		a.pending(r, c)
	case r.NeverRan():
		a.neverRan(r, c)
	case r.State.Final():
		a.finished(r, c)
	default:
		a.live(r, c)
	}
	if hasKills(r) {
		a.oom(r)
	}
	if r.Pressure != nil {
		a.pressure(r, c)
	}
	a.failures(r)
	a.escapes(r)
	if r.Stragglers > 0 && r.State.Final() {
		a.stragglers(r)
	}
}

func (a *Account) stuck(r api.Record, c Circumstances) {
	if r.StuckItself() {
		a.say("%s has been stuck for %s: SIGKILL has not emptied it.", Subject(r), between(r.Stuck.Since, c.Now))
	} else {
		a.say("%s cannot end, because its step %s has been stuck for %s.", Subject(r), r.Stuck.Step, between(r.Stuck.Since, c.Now))
	}
	a.ending(r, c)
	a.tasks(r.Stuck.Tasks)
	if r.Stuck.Tasks == nil {
		a.advise("Only its owner and root may see what it is blocked on; ask one of them.")
	}
	a.advise("No signal will help. It finishes by itself once the kernel lets go, and failing that at a reboot.")
}

func (a *Account) live(r api.Record, c Circumstances) {
	used := Usage(r)
	wall := duration(used.WallUSec)
	switch {
	case r.State == api.Suspended:
		a.say("%s is suspended, after running for %s.", Subject(r), wall)
		a.advise("Let it go on with: stepmgr resume %s", strings.TrimSuffix(r.ID, "."+api.MainStep))
		return
	case r.State == api.Completing && r.Ending != nil:
		a.say("%s has been ending for %s.", Subject(r), between(r.Ending.At, c.Now))
		a.ending(r, c)
		a.say("SIGKILL follows SIGTERM after the grace, and what survives that by %s is stuck.", duration(r.Limits.StuckAfterUSec))
	case r.Limits.TimeUSec != nil:
		a.say("%s has been running for %s, with a time limit of %s.", Subject(r), wall, duration(r.Limits.TimeUSec))
	default:
		a.say("%s has been running for %s.", Subject(r), wall)
	}
	if warning := WarningSignal(r.Limits); warning != "" && r.Limits.TimeUSec != nil && r.State == api.Running {
		a.say("Its tasks are warned with %s.", warning)
	}
	idle := hasNoCommand(r) && r.State == api.Running
	if idle && r.Placement == api.PlacementSlurm {
		a.say("It has no command of its own, and lives as long as the step of Slurm that it was made for.")
	} else if idle {
		a.say("It has no command of its own, and lives until it is finished, cancelled or out of time.")
	}
	if used.CPUUSec != nil && used.MemoryBytes != nil && (!idle || hasTotals(r)) {
		a.say("It has used %s of CPU time, and holds %s of memory with its page cache.", duration(used.CPUUSec), quantity.FormatSize(*used.MemoryBytes))
	}
	a.activity(r, c.Activity[r.Key])
}

func hasNoCommand(r api.Record) bool {
	return r.Step == api.MainStep && len(r.Pids) == 0 && r.Submitted == nil
}

// hasTotals reports whether r is a whole job whose usage is more than that of its main step.
func hasTotals(r api.Record) bool { return r.JobUsage != nil && len(r.Steps) > 1 }

func (a *Account) activity(r api.Record, now Activity) {
	var parts []string
	for i, n := range []int{now.Running, now.Sleeping, now.Stopped, len(now.Blocked)} {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, []string{"running", "sleeping", "stopped", "blocked in the kernel"}[i]))
		}
	}
	if len(parts) > 0 {
		a.say("Its threads at this moment: %s.", strings.Join(parts, ", "))
	}
	if now.Stopped > 0 {
		a.advise("Unless a debugger holds them, wake the stopped ones with: stepmgr signal %s CONT", r.ID)
	}
	if len(now.Blocked) > 0 {
		a.advise("A short wait in the kernel is normal, so ask again. A lasting one holds up suspend, and perhaps cancel.")
		a.tasks(now.Blocked)
	}
}

func duration(usec *uint64) string { return quantity.FormatDuration(quantity.Duration(usec)) }

func between(from, to time.Time) string { return quantity.FormatDuration(max(0, to.Sub(from))) }

// An Activity is what a set of processes is doing at one moment.
type Activity struct {
	// Running, Sleeping and Stopped count threads.
	Running  int `json:"running"`
	Sleeping int `json:"sleeping"`
	Stopped  int `json:"stopped"`
	// Blocked are the first few threads in uninterruptible sleep.
	Blocked []api.StuckTask `json:"blocked"`
}
