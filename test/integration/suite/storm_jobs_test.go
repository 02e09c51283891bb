//go:build guest

package suite

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A manner is a way to run one step to its end. An empty job makes a new one.
type manner func(c *scene, job string, destinies []choice[destiny])

// Most steps go through the Go client, since the command line's start costs an emulated guest as much as the step.
func manners() []choice[manner] {
	return []choice[manner]{
		{"detached", 60, func(c *scene, job string, from []choice[destiny]) { c.runDetached(c.drawDestiny(from), job) }},
		{"attached", 5, func(c *scene, job string, from []choice[destiny]) { c.runAttached(c.drawDestiny(from), job) }},
		{"is handled", 3, func(c *scene, job string, _ []choice[destiny]) { c.handle(job) }},
		{"loses its client", 1, func(c *scene, job string, _ []choice[destiny]) { c.orphan(job) }},
	}
}

func (c *scene) runSomehow(job string, destinies []choice[destiny]) {
	drawn := draw(c.random, manners())
	c.count(drawn.name)
	drawn.value(c, job, destinies)
}

func playJob(c *scene) { c.runSomehow("", jobDestinies()) }

// playJobOfSteps ends its job soon, because each live job takes one of the two CPUs from the queue.
func playJobOfSteps(c *scene) {
	var limits api.Limits
	if c.random.IntN(2) == 0 {
		limits = api.Limits{MemoryBytes: new(uint64(1 << 30)), CPUSet: new("0-1"), Pids: new(uint64(500))}
	}
	job := c.createJob(api.JobSpec{Limits: limits})
	c.inParts(8+c.random.IntN(17), 3, func(c *scene) { c.runSomehow(job.Job, stepDestinies()) })
	c.endJob(job)
}

// playPrivateJob has an ordinary user's steps share the directories, and one step wait for its turn in the job.
func playPrivateJob(c *scene) {
	job := c.createJob(api.JobSpec{Owner: bob.name, Limits: litters.limits})
	c.runDetached(destiny{script: litter, state: api.Completed}, job.Job)

	findsLitter := destiny{script: "for d in /tmp /var/tmp /dev/shm; do read -r x <$d/x && [ $x = $d ] || exit 9; done", state: api.Completed}
	spec := findsLitter.spec(c.newName(), job.Job)
	c.countStep()
	started := ask(c, func() (api.Result, error) { return system.StartQueued(c.ctx, spec, nil) })
	c.holdTo(findsLitter, c.wait(stepTarget(started.Record)))
	c.endJob(job)
}

// warmUp has the manager start the helpers and watches that it starts on first use, so that they do not look like a leak.
func warmUp(c *scene) {
	playPrivateJob(c)
	playSubmittedJob(c)
	checkNothingIsLeft(c)
}

func (c *scene) createJob(spec api.JobSpec) api.Record {
	spec.Key, spec.Label = rand.Text(), c.newName()
	return ask(c, func() (api.Result, error) { return system.CreateJob(c.ctx, spec) }).Record
}

func (c *scene) endJob(job api.Record) {
	c.holdTo(destiny{state: api.Cancelled, status: 143, cause: api.EndCancel}, c.cancel(jobTarget(job), time.Hour))
}

func (c *scene) start(d destiny, job string) api.Target {
	spec := d.spec(c.newName(), job)
	c.countStep()
	return stepTarget(ask(c, func() (api.Result, error) { return system.Start(c.ctx, spec) }).Record)
}

func (c *scene) runDetached(d destiny, job string) { c.holdTo(d, c.wait(c.start(d, job))) }

// runCommand is "stepmgr run" for a destiny.
func (c *scene) runCommand(d destiny, name, job string, flags ...string) *exec.Cmd {
	if job != "" {
		flags = append(flags, "--job", job)
	}
	return exec.CommandContext(c.ctx, binary, slices.Concat([]string{"run", "--name", name}, strings.Fields(d.flags), flags, []string{"--"}, d.command(name))...)
}

func (c *scene) runAttached(d destiny, job string, flags ...string) {
	name := c.newName()
	reportFile := name + ".json"
	c.countStep()
	c.holdTo(d, ask(c, func() (record api.Record, _ error) {
		r := spawn(c.runCommand(d, name, job, append(flags, "--report", reportFile)...)).wait()
		text, err := os.ReadFile(reportFile)
		if err != nil || json.Unmarshal(text, &record) != nil || r.status != d.status || strings.Contains(r.stderr, "busy") {
			return record, errors.New(r.String())
		}
		return record, nil
	}))
}

// handle suspends, resumes and updates a step at random, and then cancels it.
func (c *scene) handle(job string) {
	target := c.start(isCancelled, job)
	state, limits := api.Running, isCancelled.limits
	for range c.random.IntN(4) {
		var err error
		switch c.random.IntN(3) {
		case 0:
			state, err = api.Suspended, system.Suspend(c.ctx, target)
		case 1:
			state, err = api.Running, system.Resume(c.ctx, target)
		default:
			limits = megabytes(32 + c.random.Uint64N(64))
			_, err = system.Update(c.ctx, target, limits, false)
		}
		must(c, err)
		record, err := system.Status(c.ctx, target)
		must(c, err)
		if record.State != state || *record.Limits.MemoryBytes != *limits.MemoryBytes {
			c.Fatalf("want it %s with %d bytes\n%s", state, *limits.MemoryBytes, asJSON(record))
		}
	}
	c.holdTo(isCancelled, c.cancel(target, time.Hour))
}

// orphan kills a step's client at a random moment. It does not count as a step, since it may never start.
func (c *scene) orphan(job string) {
	name := c.newName()
	client := spawn(c.runCommand(destiny{script: forever}, name, job))
	c.pauseUpTo(2 * time.Second)
	must(c, client.Process.Kill())
	client.wait()
	c.expect(name, expectation{mayNotStart: true, judge: func(r api.Record) error {
		if r.State != api.Cancelled || timesRun(name) > 1 {
			return errors.New("its client was killed, so want it cancelled after at most one run")
		}
		return nil
	}})
}
