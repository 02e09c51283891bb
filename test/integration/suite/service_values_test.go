//go:build guest

package suite

import (
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

func TestSelectorsNameAStepOrSayThatThereIsNone(t *testing.T) {
	withService(t)
	job := newJob(t)
	first := ok(t, "run", "--job", job, "--detach", "sleep", "600")
	second := ok(t, "run", "--job", job, "--detach", "sleep", "600")

	stepmgr("cancel", "--job", job+".9").expect(t, 0, "has no step 9", "nothing was cancelled")
	stepmgr("cancel", "--user", "4294967296").expect(t, 125, "not known on this node")
	stepmgr("job", "create", "--owner", "4294967296").expect(t, 125, "not known on this node")
	ok(t, "cancel", "--job", first)
	equal(t, "the step that was named", status(t, first).State, api.Cancelled)

	live, err := client.System().List(t.Context(), api.Filter{Job: second})
	if err != nil || len(live) != 1 || live[0].ID != second || live[0].State != api.Running {
		t.Errorf("the Go client lists %s, %v", asJSON(live), err)
	}
}

func TestSlowCancelByJobPrefersTheCallersOwn(t *testing.T) {
	withService(t)
	newJob(t, "--id", "twin")
	bob.login(t, "stepmgr job create --id twin && stepmgr cancel --job twin && ! stepmgr list --user bob --no-legend | grep .").expect(t, 0)
	equal(t, "root's job", status(t, "twin").State, api.Running)
}

func TestLimitsBeyondTheNodeRunWithAWarning(t *testing.T) {
	withService(t)
	stepmgr("run", "--mem", "4294967296", "--swap", "1T", "--cpu-quota", "50000", "--pids", "4000000", "true").expect(t, 0,
		"write 4294967296B", "--mem 4P cannot be reached: this node has only", "--swap 1T cannot be reached",
		"--cpu-quota 50000% cannot be reached: this node has only 2 CPUs", "--pids 4000000 cannot be reached")
	equal(t, "news of limits that fit", stepmgr("run", "--mem", "2G", "--cpu-quota", "200", "--pids", "1000", "true").expect(t, 0).stderr, "")

	job := newJob(t, "--mem", "64M")
	stepmgr("update", job, "--mem", "64G").expect(t, 0, "--mem 64G cannot be reached")
	must(t, callManager(systemBus(t), "Update", job, options{"MemoryMax": uint64(3 << 40)}).Err)
	awaitSh(t, "journalctl -u stepmgr -o cat | grep -e '--mem 3T cannot be reached'")
}

func TestCompletionStartsNoManager(t *testing.T) {
	withService(t)
	const managers = "-f '^[^ ]*stepmgr daemon'"
	// An earlier test may have started a user's own manager, which stays for a few idle seconds.
	awaitSh(t, "! pkill -u alice,bob "+managers)
	job := newJob(t, "--owner", "alice")
	contains(t, alice.stepmgr("__complete", "cancel", "").expect(t, 0).out(), job+"\trunning")
	equal(t, "what bob may cancel", bob.stepmgr("__complete", "cancel", "").expect(t, 0).out(), ":4")

	// The socket stays, and would start the service for any client.
	mustSh(t, "systemctl stop stepmgr.service")
	ok(t, "__complete", "why", "")
	ok(t, "__complete", "run", "--gres", "")
	alice.stepmgr("__complete", "status", "").expect(t, 0)
	equal(t, "managers", sh(t, "systemctl is-active stepmgr.service; pgrep -a "+managers).out(), "inactive")
	mustSh(t, "systemctl start stepmgr.service")
}
