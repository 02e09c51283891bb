//go:build guest

package suite

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
	"github.com/stepmgr/stepmgr/test/bench"
)

// A weight is what the manager and the anchors take up.
type weight struct {
	// private is of them all, and resident of the manager and its helpers.
	private, resident uint64
	// proportional is like resident, but counts a page that several processes share only once.
	proportional     uint64
	threads, inotify int
}

func weigh(b *testing.B) (w weight) {
	manager := managerPID(b)
	all, err := procfs.AllProcs()
	must(b, err)
	for _, p := range all {
		stat := procStat(p.PID)
		if p.PID != manager && stat.Comm != hold.AnchorName && stat.Comm != hold.LauncherName && stat.Comm != disk.HelperName && stat.Comm != disk.OutputHelperName {
			continue
		}
		memory, _ := p.ProcSMapsRollup() // One that has just gone has none.
		if w.private += memory.PrivateClean + memory.PrivateDirty; stat.Comm != hold.AnchorName {
			w.proportional += memory.Pss
		}
	}
	w.resident = bench.Resident(b, manager)
	w.threads = procStat(manager).NumThreads
	w.inotify, err = strconv.Atoi(mustSh(b, fmt.Sprintf("ls -l /proc/%d/fd | grep -c inotify", manager)))
	must(b, err)
	return w
}

// A crowd is how the node behaves with some number of live steps.
type crowd struct {
	weight
	step, scope, list, recovery time.Duration
}

func BenchmarkThousandSteps(b *testing.B) {
	withService(b)
	job := newJob(b)
	ok(b, "run", "--job", job, "--step", "s", "true")
	empty, live := weigh(b), 0
	var cpuPercent float64
	var busy weight
	measure := func(steps int) (c crowd) {
		for ; live < steps; live += 100 {
			holder := ok(b, "job", "create")
			inParallel(b, 99, 4, func(int) error {
				_, err := system.Start(b.Context(), api.StepSpec{Job: holder, Limits: megabytes(64), Command: api.Texts("sleep", "1d")})
				return err
			})
		}
		took := interleave(b, 9, bench.Whole(b, "stepmgr run --job "+job+" --step s --mem 64M -- true"), bench.Whole(b, scopeRun))
		c.step, c.scope = took[0], took[1]
		c.list = interleaveLong(b, 5, bench.Whole(b, "stepmgr list"))[0]
		if steps == 1000 {
			busy = weigh(b)
			cpuPercent = idleCPU(b)
		}
		c.weight = weigh(b)
		c.recovery = interleaveLong(b, 3, func() time.Duration {
			mustSh(b, "systemctl stop stepmgr.service")
			return bench.Whole(b, "stepmgr status "+job)()
		})[0]
		return c
	}
	hundred, thousand := measure(100), measure(1000)

	bench.Row("MB of private memory for each step, anchor and manager", float64(thousand.private-empty.private)/1000/bench.Megabyte, 1, "1,000 steps")
	bench.Row("MB resident in the manager and its helpers", float64(thousand.resident)/bench.Megabyte, 40, fmt.Sprintf("1,000 idle steps; %d before the rest", busy.resident/bench.Megabyte))
	bench.Row("the same, with shared pages counted once", float64(thousand.proportional)/bench.Megabyte, 0, "1,000 idle steps")
	bench.Row("% of a CPU in the idle manager", cpuPercent, 0.5, "1,000 steps")
	bench.Row("the manager's threads", float64(thousand.threads), 0, fmt.Sprintf("1,000 steps; %d with 100", hundred.threads))
	bench.Row("the manager's inotify instances", float64(thousand.inotify), float64(hundred.inotify), "1,000 steps")
	bench.RatioRow("a start by systemd-run --scope, 1,000 steps against 100", thousand.scope, hundred.scope, 0)
	bench.RatioRow("a step's start, whose target is the row above", thousand.step, hundred.step, float64(thousand.scope)/float64(hundred.scope))
	bench.RatioRow("`list`, 1,000 steps against 100", thousand.list, hundred.list, 3)
	bench.RatioRow("recovery, 1,000 steps against 100", thousand.recovery, hundred.recovery, 10)
	ok(b, "cancel", "--user", "root", "--grace", "0")
}

// idleCPU returns the manager's share of one CPU, in percent. The window is as long as the pause
// between the garbage collections that Go would force on an idle program. It begins once the
// manager has taken the first samples of the new steps, and has returned its free memory.
func idleCPU(b *testing.B) float64 {
	const lead, window = 45 * time.Second, 2 * time.Minute
	used := func() float64 {
		nsec, err := strconv.ParseFloat(mustSh(b, "systemctl show -P CPUUsageNSec stepmgr"), 64)
		must(b, err)
		return nsec
	}
	time.Sleep(lead)
	before := used()
	time.Sleep(window)
	return 100 * (used() - before) / float64(window)
}

// makeHistory writes a history of finished jobs, each like the model, in the
// batches of a busy node.
func makeHistory(b *testing.B, dir string, model api.Record, records int) {
	const batch = 2000
	for from := 0; from < records; from += batch {
		s, err := store.Open(paths.Paths{Runtime: b.TempDir(), State: dir}, store.Retention{MaxAge: time.Hour, MaxRecords: records}, slog.Default())
		must(b, err)
		for i := from; i < from+batch; i++ {
			r := model
			r.Job, r.Key = "past"+strconv.Itoa(i), rand.Text()
			r.ID = r.Job + "." + r.Step
			s.Archive(store.Step{SavedStep: job.SavedStep{StepState: job.StepState{JobKey: r.Key, Record: r}}})
		}
		must(b, s.Close())
	}
}

func BenchmarkLongHistory(b *testing.B) {
	withService(b)
	model := finalRecord(b, startScript(b, "", megabytes(64), "true").ID)
	const inUse = "/var/lib/stepmgr/history.db"
	files := map[int]string{}
	for _, records := range []int{10_000, 100_000} {
		dir, err := filepath.Abs(strconv.Itoa(records))
		must(b, err)
		makeHistory(b, dir, model, records)
		files[records] = filepath.Join(dir, "history.db")
	}
	b.Cleanup(func() { mustSh(b, "systemctl stop stepmgr.service; rm "+inUse) })
	samples := map[string][]time.Duration{}
	for range 5 {
		for _, records := range []int{10_000, 100_000} {
			mustSh(b, "systemctl stop stepmgr.service; ln -f "+files[records]+" "+inUse)
			lines := []string{"stepmgr status past9000", "stepmgr run --mem 64M -- true"}
			for i, took := range interleave(b, 5, bench.Whole(b, lines[0]), bench.Whole(b, lines[1])) {
				key := fmt.Sprint(strings.Fields(lines[i])[1], records)
				samples[key] = append(samples[key], took)
			}
		}
	}
	for _, command := range []string{"status", "run"} {
		bench.RatioRow("`"+command+"`, 100,000 records against 10,000", bench.Median(samples[command+"100000"]), bench.Median(samples[command+"10000"]), 1)
	}
	info, err := os.Stat(files[100_000])
	must(b, err)
	bench.Row("MB of history", float64(info.Size())/bench.Megabyte, 0, "100,000 records")
}
