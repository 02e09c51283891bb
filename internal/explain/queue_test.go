package explain

import (
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

func submitted(state api.State) api.Record {
	at := time.Now().Add(-time.Hour)
	return api.Record{ID: "7", Job: "7", Step: api.MainStep, State: state, Submitted: &at, Attempt: 1, Detached: true, Started: at, Ended: new(time.Now())}
}

func expectAll(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) || strings.Contains(text, "%!") {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
}

func TestEveryPendingReasonHasWordsAndARemedy(t *testing.T) {
	for _, reason := range api.PendingReasons() {
		r := submitted(api.Pending)
		r.Started, r.Ended = time.Time{}, nil
		r.Pending = &api.Wait{Reason: reason, Detail: "\x1b[2J", Jobs: []api.JobRef{{ID: "3"}}}
		account := Why(r, Circumstances{Now: time.Now(), User: func(uint32) string { return "alice" }})
		text := why(r)
		expectAll(t, text, "Job 7 is pending, and entered the queue 1h ago.", `\x1b[2J`, "3 (alice)")
		if strings.Contains(text, "does not know") || (len(account.Next) == 0) != (reason == api.PendingStart) {
			t.Errorf("%s:\n%s", reason, text)
		}
		if have, want := strings.Join(Summary(r), "\n"), "job 7: pending ("+string(reason)+")"; have != want {
			t.Errorf("want %q, have %q", want, have)
		}
	}
}

func TestWhoCanRelease(t *testing.T) {
	r := submitted(api.Pending)
	r.UID = 1001
	for holder, want := range map[uint32]string{0: "Only root can let it start", 1001: "Let it start with: stepmgr release 7"} {
		r.Pending = &api.Wait{Reason: api.PendingHeld, HeldBy: &holder}
		expectAll(t, why(r), want)
	}
}

func TestAJobThatNeverRan(t *testing.T) {
	for cause, want := range map[api.EndCause]string{
		api.EndCancel: "cancelled it at", api.EndDependency: "this one with: stepmgr requeue 7", api.EndStartFailed: "could not be started", api.EndClientGone: "run --queue",
	} {
		r := submitted(api.Cancelled)
		r.Started, r.Ending, r.Error = *r.Ended, &api.Ending{Cause: cause}, new("/home/secret")
		expectAll(t, why(r), "Job 7 never ran", "after 1h in the queue", want)
		if line := Outcome(r); !strings.Contains(line, "never ran") || strings.Contains(line, "secret") || len(Summary(r)) != 1 {
			t.Errorf("%s: the log would get %q", cause, line)
		}
	}
}

func TestOnlyASubmittedJobIsToBeRequeued(t *testing.T) {
	r := submitted(api.Lost)
	r.Attempt, r.Ending = 3, &api.Ending{Cause: api.EndReboot}
	expectAll(t, why(r), "This is attempt 3", "Run it again with: stepmgr requeue 7")

	r.State, r.Ending, r.Limits.MemoryBytes = api.OutOfMemory, &api.Ending{Cause: api.EndOOMTerm}, new(uint64(gibibyte))
	r.OOM = &api.OOM{Kills: 1, Cause: new(oomd.JobLimit)}
	expectAll(t, why(r), "--on-oom term", "stepmgr requeue 7 --mem 2G")

	r.OOM.Cause = new(oomd.Node)
	if text := why(r); strings.Contains(text, "7 --mem") {
		t.Errorf("more memory is advised, although the node ran out:\n%s", text)
	}
	if r.Detached = false; strings.Contains(why(r), "requeue") {
		t.Error("an attached job is to be requeued")
	}
}

func TestLongListsOfIndicesAreCut(t *testing.T) {
	for list, want := range map[string]string{
		"7": "42_7", "3,7-9": "42_[3,7-9]", "1,3,5,7,9,11,13,15,17,19,21,23,25,27": "42_[1,3,5,7,9,11,13,15,17,19,21,23,…]",
	} {
		if have := JobsOf("42", list); have != want {
			t.Errorf("want %s, have %s", want, have)
		}
	}
}
