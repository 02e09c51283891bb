//go:build guest

package suite

import (
	"fmt"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
)

var managerCall = []string{"call", "--", "org.stepmgr1", "/org/stepmgr1", "org.stepmgr1.Manager"}

// busctl calls a method of the manager. The shell splits the call into words.
func busctl(t *testing.T, call string, values ...any) result {
	t.Helper()
	return sh(t, "busctl "+strings.Join(managerCall, " ")+" "+fmt.Sprintf(call, values...))
}

// submitOverBus returns the id and the path that Submit answers with.
func submitOverBus(t *testing.T, arguments string) (id, path string) {
	t.Helper()
	_, err := fmt.Sscanf(busctl(t, "Submit 'asa{sv}' %s", arguments).expect(t, 0).out(), "so %q %q", &id, &path)
	must(t, err)
	return id, path
}

// jobProperties returns what busctl prints of them, on one line.
func jobProperties(t *testing.T, path, names string) string {
	t.Helper()
	return strings.ReplaceAll(mustSh(t, "busctl get-property org.stepmgr1 "+path+" org.stepmgr1.Job "+names), "\n", ", ")
}

// hearJobSignals returns a function that waits for the next few signals about jobs.
func hearJobSignals(t *testing.T) func(count int) string {
	t.Helper()
	conn, signals := systemBus(t), make(chan *dbus.Signal, 100)
	must(t, conn.AddMatchSignal(dbus.WithMatchSender("org.stepmgr1"), dbus.WithMatchInterface("org.stepmgr1.Manager")))
	conn.Signal(signals)
	return func(count int) string {
		var heard []string
		eventually(t, func() error {
			for len(heard) < count && len(signals) > 0 {
				signal := <-signals
				if name, ofJob := strings.CutPrefix(signal.Name, "org.stepmgr1.Manager.Job"); ofJob {
					heard = append(heard, fmt.Sprint(name, " ", signal.Body[2].(map[string]dbus.Variant)["State"].Value()))
				}
			}
			if len(heard) < count {
				return fmt.Errorf("only %q were heard", heard)
			}
			return nil
		})
		return strings.Join(heard, ", ")
	}
}

func TestAJobGoesThroughTheQueueOverTheBus(t *testing.T) {
	withService(t)
	next := hearJobSignals(t)
	id, path := submitOverBus(t, `3 sh -c 'exit $((2 - STEPMGR_ATTEMPT))' 3 Hold b true Label s sweep TimeLimitSignal s USR1@90s`)
	contains(t, busctl(t, "ListPending 'a{sv}' 1 Label s sweep").out(), fmt.Sprintf("a(soa{sv}) 1 %q %q", id, path), `"PendingReason" s "held"`)
	equal(t, "started jobs", busctl(t, "ListJobs").out(), "a(so) 0")
	equal(t, "the path", busctl(t, "GetJob s %s", id).out(), fmt.Sprintf("o %q", path))
	contains(t, busctl(t, "GetStatus s %s", id).out(), `\"state\":\"pending\"`)
	busctl(t, "Kill 'sia{sv}' %s 15 0", id).expect(t, 1, "pending")
	busctl(t, "Wait 'sa{sv}' %s 1 TimeoutUSec t 1000", id).expect(t, 1, "has not ended")

	busctl(t, "Update 'sa{sv}' %s 2 Priority i 5 MemoryMax t 67108864", id).expect(t, 0)
	equal(t, "properties", jobProperties(t, path, "State Pending Priority MemoryMax StartedUSec TimeLimitSignal"),
		`s "suspended", b true, i 5, t 67108864, t 0, s "USR1@1m30s"`)
	busctl(t, "Release 'sa{sv}' %s 0", id).expect(t, 0)
	equal(t, "the first attempt", busctl(t, "Wait 'sa{sv}' %s 0", id).out(), `si "failed" 1`)
	equal(t, "signals", next(5), "Queued pending, Changed pending, Changed pending, New running, Finished failed")

	equal(t, "requeued", busctl(t, "Requeue 'sa{sv}' '' 1 Label s sweep").out(), fmt.Sprintf("asuas 1 %q 1 0", id))
	equal(t, "the second attempt", mustSh(t, "busctl call org.stepmgr1 "+path+" org.stepmgr1.Job Wait 'a{sv}' 0"), `si "completed" 0`)
	equal(t, "signals", next(3), "Queued pending, New running, Finished completed")
	equal(t, "properties in the end", jobProperties(t, path, "State Pending Attempt Label OutputKept"), `s "completed", b false, u 2, s "sweep", b true`)
}

func TestAnArrayInAPausedQueueOnTheBusAndInMetrics(t *testing.T) {
	withService(t)
	configure(t, "metrics:\n  listen: "+metricsPort+"\n")
	before, err := scrapeMetrics()
	must(t, err)
	awaitRises := func(rises map[string]float64) (text string) {
		t.Helper()
		eventually(t, func() (err error) {
			if text, err = scrapeMetrics(); err != nil {
				return err
			}
			for series, rise := range rises {
				if metric(text, series)-metric(before, series) != rise {
					return fmt.Errorf("%s did not rise by %v in\n%s", series, rise, text)
				}
			}
			return nil
		})
		return text
	}

	spawn(alice.command("busctl", append(managerCall, "PauseQueue", "sa{sv}", "mine", "0")...)).wait().expect(t, 1, "root")
	busctl(t, "PauseQueue 'sa{sv}' 'new disks' 0").expect(t, 0)
	t.Cleanup(func() { busctl(t, "ResumeQueue 'a{sv}' 0").expect(t, 0) })
	id, path := submitOverBus(t, "1 true 1 Array s 0-9")
	busctl(t, "Hold 'sa{sv}' %s 0", id).expect(t, 0)
	busctl(t, "Release 'sa{sv}' %s_3 0", id).expect(t, 0)
	contains(t, busctl(t, "GetQueue").out(), `\"reason\":\"new disks\"`, `\"pending\":10`)
	equal(t, "the manager's properties", mustSh(t, "busctl get-property org.stepmgr1 /org/stepmgr1 org.stepmgr1.Manager NJobs NPendingJobs QueuePaused"), "u 0\nu 10\nb true")
	equal(t, "the array's properties", jobProperties(t, path, "Pending ArrayIndex ArrayIndices ArrayStates"), `b true, i -1, s "0-9", a{su} 1 "pending" 10`)
	text := awaitRises(map[string]float64{`queue_paused`: 1, `pending_jobs{reason="held"}`: 9, `pending_jobs{reason="paused"}`: 1, `jobs_queued_total`: 10, `jobs`: 0})
	if strings.Contains(text, "job_id=") {
		t.Errorf("pending jobs have series of their own:\n%s", text)
	}
	stepmgr("top", "--state", "pending").expect(t, 125, "stepmgr list --state pending")
	terminal := newTopSession(t)
	terminal.send("stepmgr top\n")
	terminal.await(`jobs 0  steps 0  pending 10  queue paused: new disks`)
	terminal.send("q")

	busctl(t, "ResumeQueue 'a{sv}' 0").expect(t, 0)
	equal(t, "the released job", busctl(t, "Wait 'sa{sv}' %s_3 0", id).out(), `si "completed" 0`)
	busctl(t, "Cancel 'sa{sv}' %s 0", id).expect(t, 0)
	equal(t, "the array", busctl(t, "Wait 'sa{sv}' %s 0", id).out(), `si "cancelled" 143`)
	equal(t, "its jobs", status(t, id).Array.States, map[api.State]int{api.Cancelled: 9, api.Completed: 1})
	awaitRises(map[string]float64{
		`queue_paused`: 0, `pending_jobs{reason="held"}`: 0, `jobs_never_ran_total{cause="cancel"}`: 9,
		`queue_wait_seconds_count`: 1, `steps_started_total`: 1, `steps_finished_total{state="cancelled"}`: 0,
	})
}
