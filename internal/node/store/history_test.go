package store

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// withReleasedHistory gives a stopped node a file that the first release wrote,
// and which must therefore never change. Job J of ten has the id J%5 and the owner
// 1000+J%2. It began its steps main, 0 and 1 on day J of 2026, and they ended in
// the opposite order. There is also a copy of step-format-1.json.
func (n *node) withReleasedHistory() {
	packed, err := os.ReadFile("testdata/history-format-1.db.gz")
	must(n.t, err)
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	must(n.t, err)
	data, err := io.ReadAll(reader)
	must(n.t, err)
	must(n.t, os.WriteFile(n.historyPath(), data, 0o600))
}

func TestAReleasedHistoryOpensWhole(t *testing.T) {
	n := stoppedNode(t)
	n.withReleasedHistory()
	var stored [][]byte
	must(t, n.edit(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("records")).ForEach(func(_, record []byte) error {
			stored = append(stored, bytes.Clone(record))
			return nil
		})
	})())
	// Even a clock that is far ahead during the upgrade must cost nothing.
	n.keep.MaxAge = 10 * day
	n.clock.jump(50 * year)
	n.start()
	n.stopWriter() // The first round then finds no indexes, as on a disk that is full.
	newYear := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for range 2 {
		same(t, n.live(), "STEPKEY0123456789@8")
		same(t, []int{len(stored), len(n.past(api.Filter{}))}, 30, 30)
		for i, key := range slices.Backward(n.past(api.Filter{})) {
			past, err := n.ByKey(t.Context(), key)
			must(t, err)
			again, err := json.Marshal(past)
			must(t, err)
			wantKept(t, key, stored[29-i], again)
		}
		same(t, n.past(api.Filter{Job: "2.0"}), "J70", "J20")
		same(t, n.past(api.Filter{Job: "2"}), "J7main", "J70", "J71", "J2main", "J20", "J21")
		same(t, n.past(api.Filter{UID: new(uint32(1000)), Since: newYear.Add(3 * day), Until: newYear.Add(6 * day)}), "J4main", "J40", "J41")
		same(t, n.stepsOf("J7main"), "J7main", "J70", "J71")
		job, errJob := n.Job(t.Context(), "2")
		step, errStep := n.Step(t.Context(), "J2main", "0")
		if job == nil || step == nil || job.JobKey != "J7main" || step.Record.Key != "J20" {
			t.Errorf("found %v, %v, %v, %v", job, errJob, step, errStep)
		}
		n.restart()
	}
	// The records keep the ages that they came with.
	n.clock.pass(9*day + 12*time.Hour)
	n.restart()
	same(t, n.past(api.Filter{}), "J9main", "J90", "J91")
	same(t, n.keptFiles())
}

func TestAClockJumpLosesNoHistory(t *testing.T) {
	for _, jump := range []time.Duration{year, -year} {
		for _, reboots := range []bool{false, true} {
			n := newNode(t)
			archive := func(key string) {
				step := ended(key, 0)
				step.Record.Ended = new(n.clock.now().Wall)
				n.Archive(step)
				must(t, n.stop())
				if reboots {
					n.reboot()
				}
				n.clock.pass(time.Minute)
			}
			began := n.clock.now().Wall
			archive("before")
			n.clock.jump(jump)
			n.start()
			archive("during")
			n.clock.jump(-jump)
			n.start()
			archive("after")
			n.start()
			same(t, n.past(api.Filter{}), "after", "during", "before")
			same(t, n.past(api.Filter{Since: began, Until: began.Add(day)}), "after", "before")
			same(t, n.past(api.Filter{Since: began.Add(jump), Until: began.Add(jump + day)}), "during")

			// Nor does a record from the future keep itself or others for ever.
			n.clock.pass(time.Hour)
			n.restart()
			same(t, n.past(api.Filter{}))
		}
	}
}

func TestLoadOrdersByTheMonotonicClock(t *testing.T) {
	n := newNode(t)
	for i, key := range []string{"earlier-boot", "released-z", "released-a", "z", "a"} {
		step := running(key)
		step.BootID, step.Began = "boot", time.Duration(i)
		switch step.Record.Started = step.Record.Started.Add(-time.Duration(i) * day); {
		case key == "earlier-boot":
			step.BootID, step.Began = "other", year
		case strings.HasPrefix(key, "released"):
			step.Began, step.Record.Started = 0, time.Now()
		}
		must(t, n.Save(step))
	}
	same(t, n.live(), "earlier-boot@1", "released-z@1", "released-a@1", "z@1", "a@1")
}

// randomSteps end at times that jump about, and in another order than they began.
func randomSteps(random *rand.Rand, count int) (steps []Step) {
	wall := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for i, began := range random.Perm(count) {
		if wall = wall.Add(time.Minute); random.IntN(60) == 0 {
			wall = wall.Add(time.Duration(random.IntN(200)-100) * time.Hour)
		}
		step := ended(fmt.Sprint("key", i), 0)
		r := &step.Record
		r.Job, r.Step, r.UID, r.Ended = fmt.Sprint(random.IntN(3)*random.IntN(7)), fmt.Sprint(random.IntN(20)), random.Uint32N(3), new(wall)
		r.State = []api.State{api.Completed, api.Timeout, api.Lost}[random.IntN(3)]
		r.Command, r.Started = []string{strings.Repeat("x", random.IntN(1000))}, wall
		step.JobKey, step.Began = "job"+r.Job, time.Duration(began+1)
		steps = append(steps, step)
	}
	return steps
}

// checkQueries compares queries with a plain search of the steps, which are in order of ending.
func (n *node) checkQueries(random *rand.Rand, steps []Step) {
	n.t.Helper()
	pick := func() api.Record { return steps[random.IntN(len(steps))].Record }
	for range 20 {
		filter := api.Filter{Last: random.IntN(3) * 10}
		for range 3 {
			switch random.IntN(5) {
			case 0:
				step := pick()
				filter.Job = []string{step.Job, step.Job + "." + step.Step}[random.IntN(2)]
			case 1:
				filter.UID = new(pick().UID)
			case 2:
				filter.States = append(filter.States, pick().State)
			case 3:
				filter.Since = *pick().Ended
			case 4:
				filter.Until = *pick().Ended
			}
		}
		var want []string
		for _, step := range slices.Backward(steps) {
			if filter.Matches(step.Record) && (filter.Last == 0 || len(want) < filter.Last) {
				want = append(want, step.Record.Key)
			}
		}
		same(n.t, n.past(filter), want...)
	}
	for range 3 {
		model := pick()
		job := slices.DeleteFunc(slices.Clone(steps), func(s Step) bool { return s.Record.Job != model.Job })
		var latest string
		for _, step := range job {
			if step.Record.Step == model.Step {
				latest = step.Record.Key
			}
		}
		found, err := n.Step(n.t.Context(), "job"+model.Job, model.Step)
		must(n.t, err)
		same(n.t, []string{found.Record.Key}, latest)
		slices.SortFunc(job, func(a, b Step) int { return int(a.Began - b.Began) })
		var want []string
		for _, step := range job {
			want = append(want, step.Record.Key)
		}
		same(n.t, n.stepsOf("job"+model.Job), want...)
	}
}

func TestQueriesAgreeWithAPlainSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	n, steps := newNode(t), randomSteps(random, 300)
	for _, step := range steps[:220] {
		n.Archive(step)
	}
	n.restart()
	n.stopWriter()
	// Some are in the history, some wait for it, and some are in both, as after a crash.
	for _, step := range steps[200:] {
		n.Archive(step)
	}
	n.checkQueries(random, steps)

	n.SetRetention(Retention{MaxAge: time.Hour, MaxRecords: 230})
	n.restart()
	n.checkQueries(random, steps[70:])

	// After a downgrade, the first release has added records and indexed none.
	n.restart(n.edit(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("meta")).Put([]byte("totals"), []byte(`{"indexed":200}`))
	}))
	n.stopWriter()
	n.checkQueries(random, steps[70:])
}

func TestAReaderMissesNothingThatIsWrittenMeanwhile(t *testing.T) {
	for _, ofJob := range []bool{false, true} {
		n := newNode(t)
		n.stopWriter()
		<-n.writerDone
		var want, seen []string
		for i := range 100 {
			step := ended(fmt.Sprint(i), 0)
			step.JobKey, step.Began = "job", time.Duration(i+1)
			n.Archive(step)
			want = append(want, step.Record.Key)
		}
		visit := func(r api.Record) error {
			if seen = append(seen, r.Key); len(seen) == 5 {
				return n.flush(t.Context(), time.Minute, true)
			}
			return nil
		}
		if ofJob {
			must(t, n.Steps(t.Context(), "job", func(p Past) error { return visit(p.Record) }))
		} else {
			must(t, n.Scan(t.Context(), api.Filter{}, visit))
			slices.Reverse(seen)
		}
		same(t, seen, want...)
	}
}

func largeStep(key string, owner uint32) Step {
	step := ended(key, 0)
	step.Record.UID, step.Record.Command = owner, []string{strings.Repeat("<", 31_000)}
	return step
}

func TestTheHistoryIsBoundedInBytes(t *testing.T) {
	const bound, count = 1 << 20, 120
	n := stoppedNode(t)
	n.keep.MaxBytes = bound
	n.start()
	for i := range count {
		if n.Archive(largeStep(fmt.Sprint(i), 0)); i%4 == 3 {
			n.settle()
		}
	}
	keys := n.past(api.Filter{})
	info, err := os.Stat(n.historyPath())
	must(t, err)
	if len(keys) < bound/34_000 || len(keys) > bound/31_000 || keys[0] != fmt.Sprint(count-1) || info.Size() > 2*bound {
		t.Errorf("%d bytes hold %v", info.Size(), keys)
	}
}

func TestStateIsNotEscaped(t *testing.T) {
	n, step := newNode(t), largeStep("a", 0)
	must(t, n.Save(&step))
	data, err := os.ReadFile(n.livePath("a"))
	if err != nil || !bytes.Contains(data, []byte(step.Record.Command[0])) {
		t.Errorf("the file has %d bytes, %v", len(data), err)
	}
}

func TestABacklogRefusesOnlyItsOwner(t *testing.T) {
	n := stoppedNode(t)
	release := n.startBehindHungHelper()
	n.backlog.limit = 2 * batchBytes
	count := 0
	for ; n.CheckBacklog(1001) == nil && count < 1000; count++ {
		n.Archive(largeStep(fmt.Sprint(count), 1001))
	}
	same(t, []int{count}, 2*batchBytes/(32<<10))
	same(t, []api.Code{api.CodeOf(n.CheckBacklog(1001)), api.CodeOf(n.CheckBacklog(1002))}, api.TooMany, "")
	n.Archive(largeStep("was already running", 1001))
	release()
	n.settle()
	must(t, n.CheckBacklog(1001))
	n.crash()
	n.limits = patient
	n.start()
	same(t, []int{len(n.past(api.Filter{}))}, count+1)
}

func TestBlockedReadersHoldLittleAndStarveNobody(t *testing.T) {
	const readers = 20
	n := newNode(t)
	for i := range 10 {
		n.Archive(largeStep(fmt.Sprint(i), 0))
	}
	n.settle()
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The first only moves what is pooled.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	var blocked, all sync.WaitGroup
	unblock := make(chan struct{})
	defer all.Wait()
	defer close(unblock)
	for range readers {
		blocked.Add(1)
		all.Go(func() {
			_ = n.Scan(t.Context(), api.Filter{}, func(r api.Record) error { // The error is the visitor's own.
				blocked.Done()
				<-unblock
				return fmt.Errorf("stopped at %s", r.Command)
			})
		})
	}
	blocked.Wait()
	if each := (heap() - before) / readers; each > history.PageBytes+2*(32<<10) {
		t.Errorf("each reader holds %d bytes", each)
	}
	n.Archive(largeStep("new", 0))
	n.settle()
	same(t, n.past(api.Filter{Last: 2}), "new", "9")
}
