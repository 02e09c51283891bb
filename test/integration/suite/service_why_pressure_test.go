//go:build guest

package suite

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

func TestSlowWhyMemoryPressure(t *testing.T) {
	requires(t, "memory-pressure")
	withService(t)
	act := func(action string) {
		configure(t, "pressure: {action: "+action+", stall_percent: 5, duration: 3s, pause: 1s}\n")
	}
	act("report")
	ctx, unsubscribe := context.WithCancel(t.Context())
	defer unsubscribe()
	subscribed, heard := make(chan struct{}), &syncBuffer{}
	go system.Events(ctx, api.Filter{}, func() { close(subscribed) }, func(event api.Event) error { //nolint:errcheck // It ends with ctx.
		_, err := fmt.Fprintln(heard, event.Type, event.ID)
		return err
	})
	<-subscribed

	// Direct writes leave the file uncached, so that its pages count against the reader.
	mustSh(t, "dd if=/dev/zero of=large bs=1M count=64 oflag=direct")
	job := newJob(t)
	start := func(name string, command ...string) string {
		return ok(t, append([]string{"run", "--job", job, "--step", name, "--mem", "24M", "--detach", "--"}, command...)...)
	}
	// It too sits at its limit and reclaims, but never needs a page twice.
	healthy := start("healthy", "sh", "-c", "truncate -s 1T sparse; exec cat sparse")
	thrashing := start("thrashing", workload(t, "thrash", "large")...)
	whySays(t, thrashing, "is thrashing at its memory limit of 24M", "Raise --mem")
	eventually(t, func() error {
		journal := mustSh(t, "journalctl -u stepmgr.service -o cat -n 20")
		if !strings.Contains(heard.String(), "MemoryPressure "+thrashing) || !strings.Contains(journal, "thrashing at its memory limit") {
			return fmt.Errorf("not announced; events:\n%s\njournal:\n%s", heard, journal)
		}
		return nil
	})
	equal(t, "picked without a policy", status(t, thrashing).Pressure.WouldKill, false)

	act("dry-run")
	whySays(t, thrashing, "would have killed it")
	equal(t, "state in a dry run", status(t, thrashing).State, api.Running)

	act("kill")
	record := awaitState(t, thrashing, api.OutOfMemory)
	equal(t, "cause", *record.OOM.Cause, oomd.Pressure)
	stepmgr("wait", thrashing).expect(t, api.ExitOutOfMemory, "killed for thrashing")
	whySays(t, thrashing, "ran out of memory", "The manager killed it")

	record = status(t, healthy)
	equal(t, "the healthy step's state", record.State, api.Running)
	equal(t, "the healthy step's pressure", record.Pressure, nil)
	t.Logf("the healthy step stalled for %d of %d µs", *record.Usage.MemoryStallUSec, *record.Usage.WallUSec)
}
