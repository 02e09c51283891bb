//go:build guest

package suite

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// submit queues a destiny's command on the terms of a submission, and returns the pending record.
func (c *scene) submit(d destiny, terms api.Submission) api.Record {
	name := c.newName()
	terms.Step = d.spec(name, "")
	terms.Step.Command = api.Texts(d.command(name + attemptSuffix)...)
	return ask(c, func() (api.Result, error) { return system.Submit(c.ctx, terms) }).Record
}

func (c *scene) release(job api.Record) {
	ask(c, func() (struct{}, error) {
		err := system.Release(c.ctx, jobTarget(job))
		if api.CodeOf(err) == api.WrongState {
			err = nil // The request was repeated, and the first one has let the job start.
		}
		return struct{}{}, err
	})
}

func playSubmittedJob(c *scene) {
	d := c.drawDestiny(jobDestinies())
	c.countStep()
	c.holdTo(d, c.wait(jobTarget(c.submit(d, api.Submission{}))))
}

func playQueuedRun(c *scene) { c.runAttached(c.drawDestiny(jobDestinies()), "", "--queue") }

// endsPending is the destiny of a job that must never start.
func endsPending(cause api.EndCause) destiny {
	return destiny{script: "exit 0", state: api.Cancelled, status: 143, cause: cause, neverStarts: true}
}

// playDependencies has one job wait for the end that the first will have, one for the other end, and one for that second job.
func playDependencies(c *scene) {
	d := []destiny{succeeds, fails}[c.random.IntN(2)]
	c.countStep()
	first := c.submit(d, api.Submission{Hold: c.random.IntN(2) == 0})
	met, broken := api.Submission{AfterOK: []string{first.Job}}, api.Submission{AfterFail: []string{first.Job}}
	if d.state != api.Completed {
		met, broken = broken, met
	}
	c.countStep()
	follower := c.submit(succeeds, met)
	stranded := c.submit(succeeds, broken)
	behindStranded := c.submit(succeeds, api.Submission{AfterOK: []string{stranded.Job}})
	c.release(first)

	first, follower = c.wait(jobTarget(first)), c.wait(jobTarget(follower))
	c.holdTo(d, first)
	c.holdTo(succeeds, follower)
	if follower.Started.Before(*first.Ended) {
		c.Fatalf("job %s started at %s, and job %s ended only at %s", follower.Job, follower.Started, first.Job, first.Ended)
	}
	for _, job := range []api.Record{stranded, behindStranded} {
		c.holdTo(endsPending(api.EndDependency), c.wait(jobTarget(job)))
	}
}

// playCancelWhilePending cancels a job that is held, or one that may be starting just then. Neither may be retried.
func playCancelWhilePending(c *scene) {
	held := c.random.IntN(2) == 0
	job := c.submit(isCancelled, api.Submission{Hold: held, Retry: 1})
	c.pauseUpTo(500 * time.Millisecond)
	if record := c.cancel(jobTarget(job), time.Hour); held || record.NeverRan() {
		c.holdTo(endsPending(api.EndCancel), record)
	} else {
		c.countStep()
		c.holdTo(isCancelled, record)
	}
}

// playArray has one job of the array fail at its first attempt, and sometimes retries it.
func playArray(c *scene) {
	size, retries := 3+c.random.IntN(8), c.random.IntN(2)
	failing := c.random.IntN(size)
	script := fmt.Sprintf("[ $STEPMGR_ARRAY_INDEX.$STEPMGR_ATTEMPT != %d.1 ] || %s", failing, fails.script)
	indices := fmt.Sprintf("0-%d%s", size-1, []string{"", "%1", "%2"}[c.random.IntN(3)])
	array := c.submit(destiny{script: script}, api.Submission{Array: indices, Retry: retries})
	for index := range size {
		attempts := []destiny{succeeds}
		if index == failing {
			attempts = []destiny{fails, succeeds}[:1+retries]
		}
		c.expectAttempts(array.Name, strconv.Itoa(index), attempts)
	}
	want := map[api.State]int{api.Completed: size}
	if retries == 0 {
		want = map[api.State]int{api.Completed: size - 1, api.StateFailed: 1}
	}
	equal(c, "the states of array "+array.Job, c.wait(jobTarget(array)).Array.States, want)
}

// playRetries has a job fail until some attempt, or until it has no retry left. One that overruns gets more memory each time.
func playRetries(c *scene) {
	failure := []destiny{fails, fails, overruns}[c.random.IntN(3)]
	failures, retries := 1+c.random.IntN(3), 1+c.random.IntN(2)
	var attempts []destiny
	for range failures {
		attempts = append(attempts, failure)
	}
	attempts = append(attempts, succeeds)[:min(failures, retries)+1]

	d := failure
	d.script = fmt.Sprintf("[ $STEPMGR_ATTEMPT -le %d ] || exit 0; %s", failures, failure.script)
	terms := api.Submission{Retry: retries}
	if failure.state == api.OutOfMemory {
		terms.RetryMemory = 1.5
	}
	job := c.submit(d, terms)
	c.expectAttempts(job.Name, "", attempts)
	last := c.wait(jobTarget(job))
	equal(c, "the last attempt of job "+job.Job, last.Attempt, len(attempts))
	c.holdTo(attempts[len(attempts)-1], last)
	if failure.state != api.OutOfMemory {
		return
	}
	allowed := []uint64{8, 12, 18}[:last.Attempt]
	// On cgroup v1, a kill while no manager runs has no known cause, and so raises no limit.
	if mode == "unified" {
		allowed = allowed[last.Attempt-1:]
	}
	if !slices.Contains(allowed, *last.Limits.MemoryBytes>>20) {
		c.Fatalf("want one of %v megabytes\n%s", allowed, asJSON(last))
	}
}

// expectAttempts leaves the records of a job's attempts to the end, which reads the history once for all.
func (c *scene) expectAttempts(name, index string, attempts []destiny) {
	for i, d := range attempts {
		c.countStep()
		c.expect(nameOfAttempt(name, index, i+1), expectation{judge: d.judge})
	}
}
