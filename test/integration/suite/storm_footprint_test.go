//go:build guest

package suite

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
)

// A footprint is what the manager holds.
type footprint struct{ descriptors, goroutines, heapBytes int }

func managerFootprint(t testing.TB) (f footprint) {
	t.Helper()
	eventually(t, func() error {
		text, err := scrapeMetrics()
		open, errOpen := os.ReadDir(fmt.Sprintf("/proc/%d/fd", managerPID(t)))
		f = footprint{len(open), int(metric(text, "manager_goroutines")), int(metric(text, "manager_heap_live_bytes"))}
		return errors.Join(err, errOpen)
	})
	return f
}

func managerPID(t testing.TB) int {
	t.Helper()
	pid, err := strconv.Atoi(mustSh(t, "systemctl show -P MainPID stepmgr"))
	must(t, err)
	return pid
}

// dyingCgroups counts those that are removed and not yet freed, once the page
// cache has let go of them.
func dyingCgroups(t testing.TB) int {
	t.Helper()
	count := "sed -n 's/^nr_dying_descendants //p' /sys/fs/cgroup/cgroup.stat"
	if mode != "unified" {
		count = "echo $(($(grep -w ^memory /proc/cgroups | cut -f3) - $(find /sys/fs/cgroup/memory/ -type d | wc -l)))"
	}
	n, err := strconv.Atoi(strings.TrimSpace(mustSh(t, "sync; echo 3 >/proc/sys/vm/drop_caches; "+count)))
	must(t, err)
	return n
}

// checkFootprint waits until the idle manager is back near where it was.
func checkFootprint(t testing.TB, before footprint) {
	var after footprint
	eventually(t, func() error {
		if after = managerFootprint(t); after.descriptors > before.descriptors+3 || after.goroutines > before.goroutines+3 || after.heapBytes > before.heapBytes+4<<20 {
			return fmt.Errorf("the idle manager has grown from %+v to %+v", before, after)
		}
		return nil
	})
	t.Logf("the idle manager went from %+v to %+v", before, after)
}

// checkDyingCgroups stops the service, because the disk helper maps the history,
// whose pages pin the cgroups of the killed managers that wrote them.
func checkDyingCgroups(t testing.TB, before int) {
	mustSh(t, "systemctl stop stepmgr.service")
	var left int
	eventually(t, func() error {
		if left = dyingCgroups(t); left > before+10+*stormSteps/100 {
			return fmt.Errorf("dying cgroups have grown from %d to %d", before, left)
		}
		return nil
	})
	t.Logf("dying cgroups went from %d to %d", before, left)
}
