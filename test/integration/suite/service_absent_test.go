//go:build guest

package suite

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// runUntilEnd starts an attached job that does last once the file "end" exists.
func runUntilEnd(t *testing.T, u user, id, last string) *process {
	t.Helper()
	p := spawn(u.command(binary, "run", "--id", id, "sh", "-c", "echo >"+id+"; until [ -e end ]; do sleep 0.2; done; "+last))
	awaitFile(t, id)
	return p
}

func expectNoExitNotes(t *testing.T) {
	t.Helper()
	awaitSh(t, "! ls /dev/shm/stepmgr-exit-*")
}

func TestSlowRemovalWarnsOfRunningStepsAndKeepsTheirStatus(t *testing.T) {
	withService(t)
	run := runUntilEnd(t, alice.inGroup(t, "stepmgr"), "attached", "exit 3")
	ok(t, "run", "--id", "detached", "--detach", "sh", "-c", `: '"id":"forged" "phase":"finished"'; until [ -e end ]; do sleep 0.2; done; exit 4`)
	sh(t, "dpkg --remove stepmgr").expect(t, 0, "still running: attached.main detached.main\n", "systemctl kill")
	mustSh(t, "touch end")
	run.wait().expect(t, 125, "exited with 3", "the next manager will record it")

	mustSh(t, "dpkg -i "+debianPackage(t))
	for id, code := range map[string]int{"attached": 3, "detached": 4} {
		record := finalRecord(t, id)
		equal(t, id+"'s state", record.State, api.StateFailed)
		equal(t, id+"'s exit status", record.ExitCode, &code)
	}
	expectNoExitNotes(t)
	awaitClean(t)
	if said := sh(t, "dpkg --remove stepmgr").expect(t, 0).stderr; strings.Contains(said, "still running") {
		t.Fatal("without steps, the removal said:", said)
	}
}

func TestSlowStatusOutlastsARunThatIsKilledWhileNoManagerRuns(t *testing.T) {
	withService(t)
	member := alice.inGroup(t, "stepmgr")
	succeeds, crashes := runUntilEnd(t, member, "succeeds", "exit 0"), runUntilEnd(t, member, "crashes", "kill -SEGV $$")
	waits := runUntilEnd(t, member, "waits", "exit 5")
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service; touch end")
	awaitSh(t, "[ $(cat /dev/shm/stepmgr-exit-* | tr -cd ']') = ']]]' ]")
	for _, run := range []*process{succeeds, crashes} {
		must(t, run.Process.Kill())
		run.wait()
	}
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	equal(t, "state", finalRecord(t, "succeeds").State, api.Completed)
	equal(t, "state", finalRecord(t, "crashes").State, api.StateFailed)
	equal(t, "signal", finalRecord(t, "crashes").Signal, new(11))
	waits.wait()
	equal(t, "exit status", finalRecord(t, "waits").ExitCode, new(5))
	expectNoExitNotes(t)
}
