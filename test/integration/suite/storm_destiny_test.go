//go:build guest

package suite

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A destiny is what a step does, and what it must end as.
type destiny struct {
	// script is empty for a command that cannot be executed, and for a job without one.
	script string
	// limits and flags say the same, for the client and for the command line.
	limits api.Limits
	flags  string

	state  api.State
	status int
	// cause is checked if it is set.
	cause      api.EndCause
	stragglers bool
	// neverStarts is for a job that ends while it is pending.
	neverStarts bool
}

const (
	noSuchProgram = "/no/such/program"
	forever       = "exec sleep 3600"
	// litter fails unless the three directories are private: no earlier job's file may be there.
	litter = "for d in /tmp /var/tmp /dev/shm; do [ ! -e $d/x ] && echo $d >$d/x || exit 9; done"
	// enterOwnCgroup needs a delegated step.
	enterOwnCgroup = findPayload + "mkdir $payload/own && echo $$ >$payload/own/cgroup.procs || exit 9"
)

func microseconds(d time.Duration) *uint64 { return new(uint64(d.Microseconds())) }

var (
	succeeds    = destiny{script: "exit 0", state: api.Completed}
	fails       = destiny{script: "exit 137", state: api.StateFailed, status: 137}
	overruns    = destiny{script: overrun + "; exit 0", limits: megabytes(8), flags: "--mem 8M", state: api.OutOfMemory, status: 137}
	isCancelled = destiny{script: forever, limits: megabytes(64), state: api.Cancelled, status: 143, cause: api.EndCancel}
	litters     = destiny{script: litter, limits: api.Limits{PrivateTmp: new(true)}, flags: "--private-tmp", state: api.Completed}
)

// stepDestinies are those that any step can have, and that it meets by itself.
func stepDestinies() []choice[destiny] {
	const short = 500 * time.Millisecond
	all := []choice[destiny]{
		{"succeeds", 44, succeeds},
		{"fails", 22, fails},
		{"fails to exec", 12, destiny{state: api.StateFailed, status: 127}},
		{"overruns", 5, overruns},
		{"times out", 4, destiny{
			script: forever, limits: api.Limits{TimeUSec: microseconds(short)}, flags: "--time 500ms", state: api.Timeout, status: 124,
		}},
		{"daemonises", 3, destiny{
			script: "trap '' TERM; (setsid sleep 3600 &); exit 0",
			limits: api.Limits{GraceUSec: microseconds(100 * time.Millisecond)}, flags: "--grace 100ms", state: api.Completed, stragglers: true,
		}},
		{"forks without end", 2, destiny{
			script: "b() { b | b & }; (b) 2>/dev/null & " + forever,
			limits: api.Limits{Pids: new(uint64(12)), TimeUSec: microseconds(short), GraceUSec: microseconds(0)}, flags: "--pids 12 --time 500ms --grace 0",
			state: api.Timeout, status: 124,
		}},
	}
	if mode != "unified" {
		return all
	}
	delegated := api.Limits{Delegate: new(true)}
	return append(all,
		choice[destiny]{"delegates", 2, destiny{script: enterOwnCgroup, limits: delegated, flags: "--delegate", state: api.Completed}},
		choice[destiny]{"overruns a delegated limit", 1, destiny{
			script: enterOwnCgroup + "; echo 8M >$payload/own/memory.max; " + overrun + "; exit 0",
			limits: delegated, flags: "--delegate", state: api.OutOfMemory, status: 137,
		}})
}

// jobDestinies adds what only a whole job can ask for.
func jobDestinies() []choice[destiny] {
	return append(stepDestinies(), choice[destiny]{"litters a private /tmp", 20, litters})
}

func (c *scene) drawDestiny(from []choice[destiny]) destiny {
	drawn := draw(c.random, from)
	c.count(drawn.name)
	return drawn.value
}

// command notes each run in a file, and then follows the script.
func (d destiny) command(file string) []string {
	if d.script == "" {
		return []string{noSuchProgram}
	}
	return []string{"sh", "-c", "echo >>" + file + "; " + d.script}
}

// spec describes a detached step, and has a key that makes it safe to repeat. An empty job makes a new one.
func (d destiny) spec(name, job string) api.StepSpec {
	spec := scriptSpec(job, d.limits, "")
	spec.Key, spec.Label, spec.Command = rand.Text(), name, api.Texts(d.command(name)...)
	return spec
}

// attemptName tells a record from all others of the storm. It also names the file that counts its runs.
func attemptName(r api.Record) string {
	switch {
	case r.Attempt == 0:
		return r.Name
	case r.Array == nil:
		return nameOfAttempt(r.Name, "", r.Attempt)
	}
	return nameOfAttempt(r.Name, r.Array.Indices, r.Attempt)
}

func nameOfAttempt(name, index string, attempt int) string {
	return fmt.Sprintf("%s_%s.%d", name, index, attempt)
}

// attemptSuffix is nameOfAttempt as a submitted job's shell works it out.
const attemptSuffix = "_$STEPMGR_ARRAY_INDEX.$STEPMGR_ATTEMPT"

func timesRun(name string) int {
	text, _ := os.ReadFile(name)
	return strings.Count(string(text), "\n")
}

func (d destiny) judge(record api.Record) error {
	// A step that is ended from outside may not have got as far as its first line.
	leastRuns, mostRuns := 1, 1
	if d.script == "" || d.neverStarts {
		leastRuns, mostRuns = 0, 0
	} else if d.state == api.Timeout || d.state == api.Cancelled {
		leastRuns = 0
	}
	switch runs := timesRun(attemptName(record)); {
	case record.State != d.state || record.ExitStatus() != d.status:
		return fmt.Errorf("want %s with %d", d.state, d.status)
	case d.cause != "" && (record.Ending == nil || record.Ending.Cause != d.cause):
		return fmt.Errorf("want the cause %s", d.cause)
	case runs < leastRuns || runs > mostRuns:
		return fmt.Errorf("it ran %d times", runs)
	case record.NeverRan() != d.neverStarts:
		return fmt.Errorf("want NeverRan to be %t", d.neverStarts)
	case d.neverStarts:
		return nil
	case record.OOM == nil || (record.OOM.Kills > 0) != (d.state == api.OutOfMemory):
		return errors.New("the OOM verdict is wrong")
	case (record.Stragglers > 0) != d.stragglers:
		return errors.New("the count of stragglers is wrong")
	case len(record.Unenforced) > 0:
		return errors.New("a limit was not enforced")
	}
	return nil
}

// An expectation is a record that the history must have in the end.
type expectation struct {
	judge func(api.Record) error
	// key is that of the final record, if a scene has seen it.
	key string
	// mayNotStart allows it to have no record, if it has not run.
	mayNotStart bool
}

func (s *storm) expect(attemptName string, e expectation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expected[attemptName] = e
}

// holdTo judges a final record now, and has the end judge it again as the history has it.
func (c *scene) holdTo(d destiny, record api.Record) {
	c.Helper()
	if err := d.judge(record); err != nil {
		c.Fatalf("%v\n%s", err, asJSON(record))
	}
	c.expect(attemptName(record), expectation{judge: d.judge, key: record.Key})
}
