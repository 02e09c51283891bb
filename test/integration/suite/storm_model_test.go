//go:build guest

package suite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A destiny is what a step does, and what it must end as.
type destiny struct {
	name   string
	script string
	// limits and flags say the same, for the client and for the command line.
	limits api.Limits
	flags  string

	state      api.State
	status     int
	stragglers bool
}

const (
	noSuchProgram = "/no/such/program"
	forever       = "exec sleep 3600"
)

func destinies() []destiny {
	usec := func(d time.Duration) *uint64 { return new(uint64(d.Microseconds())) }
	return []destiny{
		{name: "succeeds", script: "exit 0", state: api.Completed},
		{name: "fails", script: "exit 137", state: api.StateFailed, status: 137},
		{name: "fails to exec", state: api.StateFailed, status: 127},
		{name: "overruns", script: overrun + "; exit 0", limits: megabytes(8), flags: "--mem 8M", state: api.OutOfMemory, status: 137},
		{name: "times out", script: forever, limits: api.Limits{TimeUSec: usec(time.Second)}, flags: "--time 1s", state: api.Timeout, status: 124},
		{
			name: "daemonises", script: "trap '' TERM; (setsid sleep 3600 &); exit 0",
			limits: api.Limits{GraceUSec: usec(100 * time.Millisecond)}, flags: "--grace 100ms", state: api.Completed, stragglers: true,
		},
		{
			name: "forks without end", script: "b() { b | b & }; (b) 2>/dev/null & " + forever,
			limits: api.Limits{Pids: new(uint64(12)), TimeUSec: usec(time.Second), GraceUSec: usec(0)}, flags: "--pids 12 --time 1s --grace 0", state: api.Timeout, status: 124,
		},
		{name: "is handled", script: forever, limits: megabytes(64), state: api.Cancelled, status: 143},
		{name: "loses its client", script: forever},
	}
}

func timesRun(name string) int {
	text, _ := os.ReadFile(name)
	return strings.Count(string(text), "\n")
}

// step runs one step of the storm, attached or detached, as a job or in one.
func (s *storm) step(name string, random *rand.Rand) error {
	d := destinies()[random.IntN(len(destinies()))]
	job, attached := s.jobs[random.IntN(len(s.jobs))], random.IntN(2) == 0
	s.count(d.name)
	command := []string{"sh", "-c", "echo >>" + name + "; " + d.script}
	if d.script == "" {
		command = []string{noSuchProgram}
	}
	args := strings.Fields("run " + d.flags)
	if job != "" {
		args = append(args, "--job", job)
	}
	var record api.Record
	var err error
	switch {
	case d.name == "loses its client":
		s.orphan(name, job, args, command, random)
		return nil
	case attached && d.name != "is handled":
		record, err = runAttached(d, append(append(args, "--report", name+".json", "--"), command...), name+".json")
	default:
		spec := scriptSpec(job, d.limits, "")
		spec.Command = api.Texts(command...)
		record, err = runDetached(d, spec, random)
	}
	if err = cmp.Or(err, d.judge(record, timesRun(name))); err != nil {
		return fmt.Errorf("%s, which %s: %w\n%s", name, d.name, err, asJSON(record))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended[record.Key] = record.State
	return nil
}

func (d destiny) judge(record api.Record, runs int) error {
	// A step that is ended from outside may not have got as far as its first line.
	leastRuns, mostRuns := 1, 1
	if d.script == "" {
		leastRuns, mostRuns = 0, 0
	} else if d.state == api.Timeout || d.state == api.Cancelled {
		leastRuns = 0
	}
	switch {
	case record.State != d.state || record.ExitStatus() != d.status:
		return fmt.Errorf("want %s with %d", d.state, d.status)
	case record.OOM == nil || (record.OOM.Kills > 0) != (d.state == api.OutOfMemory):
		return errors.New("the OOM verdict is wrong")
	case (record.Stragglers > 0) != d.stragglers:
		return errors.New("the count of stragglers is wrong")
	case runs < leastRuns || runs > mostRuns:
		return fmt.Errorf("it ran %d times", runs)
	}
	return nil
}

func runAttached(d destiny, args []string, reportFile string) (record api.Record, err error) {
	r := stepmgr(args...)
	text, err := os.ReadFile(reportFile)
	if err != nil || json.Unmarshal(text, &record) != nil || r.status != d.status || strings.Contains(r.stderr, "busy") {
		return record, errors.New(r.String())
	}
	return record, nil
}

func runDetached(d destiny, spec api.StepSpec, random *rand.Rand) (api.Record, error) {
	ctx := context.Background()
	started, err := system.Start(ctx, spec)
	if err != nil {
		return api.Record{}, err
	}
	target := api.Target{ID: started.Record.ID, Key: started.Record.Key}
	if d.state != api.Cancelled {
		return system.Wait(ctx, target, nil)
	}
	state, limits := api.Running, d.limits
	for range random.IntN(4) {
		switch random.IntN(3) {
		case 0:
			state, err = api.Suspended, system.Suspend(ctx, target)
		case 1:
			state, err = api.Running, system.Resume(ctx, target)
		default:
			limits = megabytes(32 + random.Uint64N(64))
			_, err = system.Update(ctx, target, limits, false)
		}
		record, errStatus := system.Status(ctx, target)
		if err = cmp.Or(err, errStatus); err != nil {
			return record, err
		} else if record.State != state || *record.Limits.MemoryBytes != *limits.MemoryBytes {
			return record, fmt.Errorf("want it %s with %d bytes", state, *limits.MemoryBytes)
		}
	}
	return system.Cancel(ctx, target, new(time.Hour))
}

// orphan kills a step's client at a random moment. checkRecords judges the outcome.
func (s *storm) orphan(name, job string, args, command []string, random *rand.Rand) {
	id, naming := name+".main", "--id"
	if job != "" {
		id, naming = job+"."+name, "--step"
	}
	client := background(append(append(args, naming, name, "--"), command...)...)
	time.Sleep(time.Duration(random.Int64N(int64(1500 * time.Millisecond)))) // The delay is the input here, not a wait.
	_ = client.Process.Kill()
	client.wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.orphans[name] = id
}
