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
