//go:build guest

package suite

import (
	"cmp"
	"errors"
	"os"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestCoreWorkingStragglersFinish(t *testing.T) {
	onDemand(t)
	const compress, count = "seq 100000 > >(sort -r | gzip >out.gz)", "zcat out.gz | wc -l; rm out.gz"
	if r := stepmgr("run", "bash", "-c", compress).expect(t, 0); r.stderr != "" {
		t.Errorf("there is news: %s", r)
	}
	equal(t, "lines", mustSh(t, count), "100000")
	ok(t, "wait", ok(t, "run", "--detach", "bash", "-c", compress))
	equal(t, "lines of a detached step", mustSh(t, count), "100000")
}

func TestWaitStragglers(t *testing.T) {
	onDemand(t)
	// By default an idle straggler would be ended before it wakes.
	ok(t, "run", "--wait-stragglers", "1h", "sh", "-c", "(sleep 2; echo >late) &")
	equal(t, "it has finished", exists("late"), true)

	stepmgr("run", "--wait-stragglers", "1h", "--time", "5s", "--report", "r.json", "sh", "-c", "yes >/dev/null & exit 3").expect(t, api.ExitTimeout, "1 straggler", "still working")
	equal(t, "working", report(t, "r.json").StragglersWorking, true)

	id := ok(t, "run", "--detach", "--wait-stragglers", "1h", "sh", "-c", "sleep 600 & echo $$ >pid")
	awaitGone(t, awaitPID(t, "pid"))
	equal(t, "state", status(t, id).State, api.Running)
	ok(t, "update", id, "--wait-stragglers", "0")
	stepmgr("wait", id).expect(t, 0, "1 straggler")
}

func TestInterruptEndsTheWaitForStragglers(t *testing.T) {
	onDemand(t)
	run := background("run", "--id", "late", "--wait-stragglers", "1h", "sh", "-c", "sleep 600 & echo $$ >pid")
	awaitGone(t, awaitPID(t, "pid"))
	// A SIGINT right at the command's exit counts as the command's.
	eventually(t, func() error {
		if status(t, "late").State == api.Running {
			return cmp.Or(run.Process.Signal(os.Interrupt), errors.New("it still runs"))
		}
		return nil
	})
	run.wait().expect(t, api.ExitCancelled, "1 straggler")
}
