package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

func TestLoadFindsWhatIsStillLive(t *testing.T) {
	n := newNode(t)
	older, newer := running("z"), running("a")
	for _, s := range []*Step{older, newer, newer, running("forgotten"), running("finished")} {
		must(t, n.Save(s))
	}
	n.Forget("forgotten")
	n.Archive(ended("finished", 0))
	n.restart(overwrite(n.livePath("z")+temporarySuffix, `{"vers`))
	same(t, n.live(), "z@1", "a@2")
	same(t, n.past(api.Filter{}), "finished")
}

func TestACopyMakesUpForALiveFile(t *testing.T) {
	for _, damage := range []string{"", `{"version":1,"rec`, "{}"} {
		n := newNode(t)
		must(t, errors.Join(n.Save(running("damaged")), n.Save(running("lost"))))
		n.restart(overwrite(n.livePath("damaged"), damage), func() error { return os.Remove(n.livePath("lost")) })
		same(t, n.live(), "damaged@1", "lost@1")
		if kept, err := os.ReadFile(n.livePath("damaged") + ".damaged"); string(kept) != damage || err != nil {
			t.Errorf("%q was kept as %q, %v", damage, kept, err)
		}
	}
}

func TestADamagedHistoryIsSetAside(t *testing.T) {
	n := newNode(t)
	n.restart(overwrite(n.historyPath(), string(bytes.Repeat([]byte("junk"), 1<<16))))
	n.Archive(ended("a", 0))
	n.restart()
	same(t, n.past(api.Filter{}), "a")
	if kept, _ := filepath.Glob(n.historyPath() + ".damaged-*"); len(kept) != 1 {
		t.Errorf("kept: %v", kept)
	}
}

func TestRecordsWaitForAHistoryThatCannotBeWritten(t *testing.T) {
	n := newNode(t)
	// A file in the directory's place stops even root.
	n.restart(func() error { return os.RemoveAll(n.paths.State) }, overwrite(n.paths.State, ""))
	s := ended("a", 0)
	must(t, n.Save(&s))
	n.Archive(s)
	if past, err := n.ByKey(t.Context(), "a"); past == nil || n.stop() == nil {
		t.Fatalf("want the record, and trouble on closing; have %v, %v", past, err)
	}
	must(t, os.Remove(n.paths.State))
	n.start()
	same(t, n.live(), "a@1")
}

func TestANewerFormatIsRefused(t *testing.T) {
	n := newNode(t)
	n.live() // This makes the history.
	const newer = `{"version":2,"next":5,"record":"another shape"}`
	n.restart(overwrite(n.livePath("a"), newer), overwrite(n.numberPath(), newer), func() error {
		db, err := bolt.Open(n.historyPath(), 0o600, nil)
		must(t, err)
		defer db.Close()
		return db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("2")) })
	})
	_, errLive := n.Load()
	_, errNumber := n.NextJobNumber(t.Context())
	_, errHistory := n.ByKey(t.Context(), "a")
	for path, err := range map[string]error{n.livePath("a"): errLive, n.numberPath(): errNumber, n.historyPath(): errHistory} {
		if _, missing := os.Stat(path); !strings.Contains(fmt.Sprint(err), errNewer.Error()) || missing != nil {
			t.Errorf("%s: %v, %v", path, err, missing)
		}
	}
}

func TestRetention(t *testing.T) {
	n := newNode(t)
	n.Archive(ended("stale", 0))
	n.restart()
	n.clock.pass(2 * time.Hour)
	for _, key := range []string{"a", "b", "c"} {
		n.Archive(ended(key, time.Minute))
	}
	n.restart()
	same(t, n.past(api.Filter{}), "c", "b", "a")
	n.SetRetention(Retention{MaxAge: time.Hour, MaxRecords: 2})
	n.restart()
	same(t, n.past(api.Filter{}), "c", "b")
	if past, err := n.ByKey(t.Context(), "a"); past != nil || !errors.Is(err, ErrKeyUsed) || api.CodeOf(err) != api.NoSuchJob {
		t.Errorf("a dropped record gave %v, %v", past, err)
	}
	// Dropping an id's earlier holders must leave its latest.
	if past, err := n.Job(t.Context(), "42"); past == nil || past.JobKey != "c" {
		t.Errorf("job 42 is %v, %v", past, err)
	}
}

func TestScanVisitsEachRecordOnce(t *testing.T) {
	for _, count := range []int{2, 60} {
		n, want := newNode(t), []string{}
		for i := range count {
			n.Archive(ended(strconv.Itoa(i), 0))
			want = append(want, strconv.Itoa(i))
		}
		n.restart()
		// A manager that dies before it removes the live file archives a step again.
		n.Archive(ended(want[count-1], 0))
		n.Archive(ended("waiting", 0))
		want = append(want, "waiting")
		slices.Reverse(want)
		for range 2 {
			same(t, n.past(api.Filter{}), want...)
			same(t, n.past(api.Filter{Last: 3}), want[:3]...)
			same(t, n.past(api.Filter{Job: "another"}))
			n.restart()
		}
	}
}

func TestJobNumbersNeverRepeat(t *testing.T) {
	n := newNode(t)
	next := func() uint64 {
		number, err := n.NextJobNumber(t.Context())
		must(t, err)
		return number
	}
	first := next()
	n.restart()
	same(t, []uint64{first, next()}, 1, 2)

	last := uint64(2)
	for _, taken := range []int{1, disk.NumberBlock - 1, disk.NumberBlock, disk.NumberBlock + 1, 1} {
		n.crash()
		if taken%2 == 0 {
			n.reboot()
		}
		n.start()
		for range taken {
			number := next()
			if number <= last {
				t.Fatalf("%d came after %d", number, last)
			}
			last = number
		}
	}
	n.restart(overwrite(n.numberPath(), ""))
	if number, err := n.NextJobNumber(t.Context()); err == nil {
		t.Errorf("a damaged file gave %d", number)
	}
}

// wantKept checks each value of a document against a later one, which may have more keys.
func wantKept(t *testing.T, path string, old, now json.RawMessage) {
	var oldKeys, nowKeys map[string]json.RawMessage
	var oldItems, nowItems []json.RawMessage
	switch {
	case old[0] == '{' && errors.Join(json.Unmarshal(old, &oldKeys), json.Unmarshal(now, &nowKeys)) == nil:
		for key, value := range oldKeys {
			wantKept(t, path+"."+key, value, nowKeys[key])
		}
	case old[0] == '[' && errors.Join(json.Unmarshal(old, &oldItems), json.Unmarshal(now, &nowItems)) == nil && len(oldItems) == len(nowItems):
		for i := range oldItems {
			wantKept(t, path+"."+strconv.Itoa(i), oldItems[i], nowItems[i])
		}
	case !bytes.Equal(old, now):
		t.Errorf("%s: %s became %q", path, old, now)
	}
}

// An upgrade meets such files under running jobs, so the fixture must never change.
func TestFormat1OpensWhole(t *testing.T) {
	fixture, err := os.ReadFile("testdata/step-format-1.json")
	must(t, err)
	n := newNode(t)
	must(t, overwrite(n.livePath("STEPKEY0123456789"), string(fixture))())
	same(t, n.live(), "STEPKEY0123456789@7")
	steps, err := n.Load()
	must(t, err)
	again, err := json.Marshal(steps[0])
	must(t, err)
	wantKept(t, "step", fixture, again)
}

func TestAStepArchivedEarlyKeepsItsStateUntilReleased(t *testing.T) {
	n := newNode(t)
	step := ended("k", 0)
	step.Record.ID = "1.main"
	inHistory := func() (ids []string) {
		must(t, n.Scan(n.t.Context(), api.Filter{}, func(r api.Record) error {
			ids = append(ids, r.ID)
			return nil
		}))
		return ids
	}
	must(t, n.Save(&step))
	for range 2 {
		n.ArchiveEarly(step)
		same(t, inHistory(), "1.main")
		n.restart()
		same(t, n.live(), "k@1")
	}
	n.ArchiveEarly(step)
	n.settle()
	n.Archive(step)
	same(t, n.live())
	same(t, inHistory(), "1.main")
}
