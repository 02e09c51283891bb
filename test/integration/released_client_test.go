//go:build integration

package integration

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/test/compat/released"
	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

func TestSlowReleasedClientsTakeNoPendingJobForFinished(t *testing.T) {
	t.Parallel()
	watcher := filepath.Join(t.TempDir(), "watcher")
	program, err := released.Program(t.Context())
	if err = errors.Join(err, released.BuildWith(t.Context(), "../compat/testdata/watcher/main.go", watcher)); err != nil {
		t.Fatal(err)
	}
	n := upgradedNode{t, startGuest(t, vm.Trixie)}
	if err := errors.Join(n.m.Copy(t.Context(), program, "/root/old"), n.m.Copy(t.Context(), watcher, "/root/watcher")); err != nil {
		t.Fatal(err)
	}
	n.run("chmod +x /root/old /root/watcher; rm " + payload.Program + "; dpkg -i " + payload.Package)

	// The job fails once and is retried. A wait that returned early would have the status 3 or 125.
	job := n.run(`stepmgr submit --hold --retry 1 -- sh -c 'exit $((STEPMGR_ATTEMPT + 2))'`)
	n.followPendingJob(job, "status final=false\nstep final=false\nlist final=false\n")
	array := n.run(`stepmgr submit --hold --array 2-4%1 -- sh -c 'exit $STEPMGR_ARRAY_INDEX'`)
	n.followPendingJob(array, "status final=false\nlist final=false\n")
}

// followPendingJob has the released program and the watcher look at a job that is on
// hold, and wait for it through a restart of the manager. It must then fail with the status 4.
func (n upgradedNode) followPendingJob(id, watcherSees string) {
	n.t.Helper()
	in := "mkdir -p /root/" + id + "; cd /root/" + id + "; id=" + id + "; "
	seen := append(decode[[]api.Record](n.t, n.run(in+"../old list --job $id --json")), decode[api.Record](n.t, n.run(in+"../old status --json $id")))
	if len(seen) != 2 || seen[0].State != api.Suspended || seen[1].State != api.Suspended {
		n.t.Errorf("the released program reads %+v", seen)
	}
	n.expect(in+"../old history --job $id --no-legend", "")
	n.run(in + "../old status $id; ../old why $id; ../old list")
	if have := n.run(in + "../old wait --timeout 1s $id 2>&1 || true"); !strings.Contains(have, "has not ended within 1s") {
		n.t.Errorf("the released wait did not time out: %q", have)
	}

	n.run(in + `setsid sh -c "../old wait $id; echo \$? >waited" >wait.log 2>&1 &
		setsid sh -c "../watcher ` + client.SystemSocket + ` $id; echo >watched" >watcher.log 2>&1 &
		until grep -qs subscribed watcher.log || [ -e watched ]; do sleep 0.1; done
		stepmgr update $id --mem 64M
		until grep -q Changed watcher.log || [ -e watched ]; do sleep 0.1; done
		systemctl restart stepmgr
		stepmgr release $id
		until [ -s waited ] && [ -e watched ]; do sleep 0.1; done`)
	n.expect(in+"cat waited", "4")
	n.expect(in+"cat watcher.log", watcherSees+"subscribed\nJobChanged final=false\nwait failed 4")
}
