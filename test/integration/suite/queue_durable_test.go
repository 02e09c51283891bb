//go:build guest

package suite

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestStoredEnvironmentIsRootsAlone(t *testing.T) {
	withQueue(t)
	member, secret := alice.inGroup(t, "stepmgr"), rand.Text()
	t.Setenv("TOKEN", secret)
	// JSON has each variable in base64.
	encoded := base64.StdEncoding.EncodeToString([]byte("TOKEN=" + secret))
	holders := func() string {
		// The history has all that came before once it has answered.
		return sh(t, "stepmgr history --last 1 >/dev/null; grep -rlF -D skip -e $TOKEN -e "+encoded+" /var/lib/stepmgr /run/stepmgr /run/systemd/transient /var/log/stepmgr").out()
	}
	busy := newGate(t)
	detached := member.stepmgr(scriptArgs("run --queue --detach", busy.wait)...).expect(t, 0).out()
	equal(t, "files with the environment of a run", holders(), "")

	job := member.submit(t, "", "echo $TOKEN >seen; "+busy.wait)
	equal(t, "what it saw", awaitFile(t, "seen"), secret)
	stored := spoolDir + "/" + job + ".command"
	equal(t, "files with the environment of a running job", holders(), stored)
	equal(t, "modes", mustSh(t, "stat -c '%a %U' "+spoolDir+" "+stored+" | xargs"), "700 root 600 root")
	busy.open()
	expectEnd(t, api.Completed, detached, job)
	equal(t, "files with it after the end", holders(), stored)
	if shown := ok(t, "status", "--json", job); strings.Contains(shown, secret) || strings.Contains(shown, encoded) {
		t.Fatal(shown)
	}
}

func TestSlowStoredEnvironmentGoesWithTheRightToRequeue(t *testing.T) {
	withQueue(t)
	configure(t, "queue: {requeue_completed_for: 1m}")
	completed, failed := submit(t, "", "true"), submit(t, "", "false")
	expectEnd(t, api.Completed, completed)
	expectEnd(t, api.StateFailed, failed)
	awaitSh(t, "! ls "+spoolDir+"/"+completed+".*")
	stepmgr("requeue", completed).expect(t, 125, "submit it again")
	equal(t, "its record", status(t, completed).State, api.Completed)
	equal(t, "the failed job is stored", exists(spoolDir+"/"+failed+".command"), true)
}

func TestSlowManagerKilledAtEachStageOfASubmittedJob(t *testing.T) {
	withQueue(t)
	withFailpoints(t)
	for _, stage := range []string{
		"queue-stored", "queue-started", "start-anchor", "start-intent", "start-scope", "start-forked", "start-placed", "start-committed", "start-released",
		"end-reason", "end-empty", "end-counted", "end-removed", "end-recorded", "end-anchor", "end-released", "queue-ended",
	} {
		t.Run(stage, func(t *testing.T) {
			trigger := "/run/stepmgr-failpoints/" + stage
			must(t, os.WriteFile(trigger, nil, 0o644))
			job := submit(t, "--cpus 2", "echo $STEPMGR_JOB_ID >>"+stage+"; exit 3")
			awaitSh(t, "[ ! -e "+trigger+" ]")
			// This one needs both CPUs too, so it runs after any second start of the first.
			expectEnd(t, api.Completed, submit(t, "--cpus 2", "true"))
			record := awaitEnd(t, job)
			equal(t, "runs", linesOf(stage), job)
			equal(t, "its exit code", record.ExitCode, new(3))
			equal(t, "records", len(attempts(t, job)), 1)
		})
	}
}

func TestSlowManagerKilledAtRandomRunsEachJobOfAnArrayOnce(t *testing.T) {
	withQueue(t)
	const jobs = 40
	array := submit(t, fmt.Sprintf("--array 1-%d", jobs), "echo $STEPMGR_ARRAY_INDEX >>runs")
	must(t, killManager(20))
	equal(t, "states", finalRecord(t, array).Array.States, map[api.State]int{api.Completed: jobs})
	equal(t, "runs", mustSh(t, "sort -n runs | xargs"), mustSh(t, fmt.Sprint("seq -s ' ' ", jobs)))
}

func TestSlowFullDiskRefusesASubmission(t *testing.T) {
	// Root's reserve makes no difference to a disk that root has filled.
	submitWithoutDisk(t, "cat /dev/zero >/var/lib/stepmgr/filler; sync; cat /dev/zero >>/var/lib/stepmgr/filler; sync", "rm /var/lib/stepmgr/filler", "no space left")
}

func TestSlowHungDiskRefusesASubmission(t *testing.T) {
	submitWithoutDisk(t, "dmsetup suspend --nolockfs --noflush state", "dmsetup resume state", "does not answer")
}

func submitWithoutDisk(t *testing.T, takeAway, giveBack, cause string) {
	ownStateDisk(t)
	busy := newGate(t)
	running := submit(t, "--cpus 2", "echo running >>runs; "+busy.wait)
	pending := submit(t, "--cpus 2", "echo pending >>runs")
	awaitLines(t, "runs", "running")

	mustSh(t, takeAway)
	t.Setenv("LARGER_THAN_ANY_GAP", strings.Repeat("x", 100_000))
	refused := stepmgr(scriptArgs("submit", "echo refused >>runs")...).expect(t, 125, "not submitted", cause)
	equal(t, "an id for the refused job", refused.stdout, "")
	t.Setenv("LARGER_THAN_ANY_GAP", "")
	equal(t, "the running job", status(t, running).State, api.Running)
	busy.open()
	expectEnd(t, api.Completed, running)
	ok(t, "run", "--id", "meanwhile", "true")

	mustSh(t, giveBack)
	expectEnd(t, api.Completed, pending)
	// A write that hung has been made by now, and must not bring the refused job back.
	crashManager(t)
	expectEnd(t, api.Completed, submit(t, "--cpus 2", "echo later >>runs"))
	equal(t, "runs", linesOf("runs"), "running,pending,later")
	equal(t, "the queue", queueState(t), api.Queue{})
}

func TestSubmissionsAreCappedForEachUser(t *testing.T) {
	withQueue(t)
	configure(t, "per_user: {pending: 2, pending_bytes: 1M}")
	her, him := alice.inGroup(t, "stepmgr"), bob.inGroup(t, "stepmgr")
	array, single := her.submit(t, "--hold --array 0-999", "true"), her.submit(t, "--hold", "true")
	her.stepmgr("submit", "true").expect(t, 125, "per_user.pending allows")
	ok(t, "cancel", single)
	single = her.submit(t, "--hold", "true")

	for i := range 5 {
		t.Setenv(fmt.Sprint("LARGE", i), strings.Repeat("x", 110_000))
	}
	his := him.submit(t, "--hold", "true")
	him.stepmgr("submit", "true").expect(t, 125, "per_user.pending_bytes")
	ok(t, "cancel", array, single, his)
}

func TestSlowDamagedSpoolFileCostsOnlyItsJob(t *testing.T) {
	withQueue(t)
	defer mustSh(t, "rm -f "+spoolDir+"/*.damaged")
	ok(t, "queue", "pause")
	noState, noCommand := submit(t, "", "echo state >>runs"), submit(t, "", "echo command >>runs")
	dependent, whole := submit(t, "--after-ok "+noState, "echo dependent >>runs"), submit(t, "", "echo whole >>runs")
	stateFile, commandFile := spoolDir+"/"+noState+".json", spoolDir+"/"+noCommand+".command"
	mustSh(t, stopManager+"; truncate -s 50 "+stateFile+" "+commandFile+"; systemctl start stepmgr")
	ok(t, "queue", "resume")

	expectEnd(t, api.Completed, whole)
	expectEnd(t, api.Cancelled, dependent)
	expectEnd(t, api.StateFailed, noCommand)
	contains(t, ok(t, "why", noCommand), commandFile+" is damaged")
	awaitSh(t, "journalctl -q -o cat -p err -u stepmgr -n 5 | grep -F '"+stateFile+" is damaged'")
	equal(t, "the file is set aside", exists(stateFile+".damaged"), true)
	equal(t, "runs", linesOf("runs"), "whole")
}
