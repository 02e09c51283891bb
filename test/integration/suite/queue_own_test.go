//go:build guest

package suite

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

const (
	bobsConfig    = "/home/bob/.config/stepmgr/stepmgr.yaml"
	bobsManager   = "pgrep -u bob -f '[d]aemon --on-demand'"
	noBobsManager = "! " + bobsManager
)

// configureBob gives bob's own manager these settings until the test ends.
func configureBob(t *testing.T, yaml string) {
	t.Helper()
	awaitSh(t, noBobsManager)
	spawn(bob.command("mkdir", "-p", filepath.Dir(bobsConfig))).wait().expect(t, 0)
	must(t, os.WriteFile(bobsConfig, []byte(yaml), 0o644))
	t.Cleanup(func() { must(t, os.RemoveAll(filepath.Dir(bobsConfig))) })
}

func TestSlowOwnManagerCountsWhatItCannotEnforce(t *testing.T) {
	withQueue(t)
	withGPUs(t, "")
	configureBob(t, twoGPUs)
	bob.login(t, "stepmgr submit --gres gpu true").expect(t, 125, "--gres cannot be enforced", "--best-effort", "queue.best_effort")

	for _, flags := range []string{"--gres gpu:2", "--cpus 2"} {
		// The first job waits for a lock, which the shell gives up once it has seen the second wait.
		r := bob.login(t, `set -e; rm -f runs; exec 9>gate; flock 9
			first=$(stepmgr submit --best-effort `+flags+` sh -c 'flock gate true; echo first >>runs' 9>&-)
			second=$(stepmgr submit --best-effort `+flags+` sh -c 'echo second >>runs' 9>&-)
			stepmgr status --json $second; flock -u 9
			stepmgr wait --timeout 1m $first $second >&2`).expect(t, 0)
		second := decode[api.Record](t, r.stdout)
		if !strings.HasPrefix(second.Job, "u") || second.Pending == nil || second.Pending.Reason != api.PendingResources {
			t.Fatalf("with %s, want a job that waits in bob's own manager from %s", flags, r)
		}
		equal(t, "runs", linesOf("runs"), "first,second")
	}
	awaitSh(t, noBobsManager)
}

func TestSlowOwnManagerStaysWhileJobsArePending(t *testing.T) {
	onDemand(t)
	configureLogind(t, "KillUserProcesses=yes")
	letUsersLinger(t)
	withGPUs(t, "")
	configureBob(t, twoGPUs+"queue: {best_effort: true}")
	busy := newGate(t)
	array := bob.login(t, "stepmgr submit --hold --array 0-2 --gres gpu sh -c 'echo $CUDA_VISIBLE_DEVICES >>cards; "+busy.wait+"' && "+
		"until [ -e "+lingerFile+" ]; do sleep 0.2; done").expect(t, 0).out()
	manager := mustSh(t, bobsManager)
	// Root's manager is as idle, and has been for less long, so bob's would have gone first.
	ok(t, "run", "true")
	alice.outwaitLogind(t)
	awaitSh(t, "! systemctl -q is-active stepmgr-ondemand.service")
	equal(t, "bob's manager, with nothing running", mustSh(t, bobsManager), manager)

	bob.login(t, "stepmgr release "+array).expect(t, 0)
	awaitSh(t, `[ "$(sort cards | xargs)" = "0 1" ]`)
	alice.outwaitLogind(t)
	// Nobody is logged in to start another.
	mustSh(t, "kill -KILL "+manager)
	busy.open()
	awaitSh(t, "[ $(wc -l <cards) = 3 ]")
	bob.awaitLoggedOut(t)
	mustSh(t, noBobsManager)
	equal(t, "lingering after the last job", exists(lingerFile), false)
	bob.login(t, "stepmgr wait "+array).expect(t, 0)
	bob.awaitLoggedOut(t)
}
