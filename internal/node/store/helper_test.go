package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

// hasty timeouts are for tests in which the disk never answers. Those that expect
// an answer wait for it with eventually.
var hasty = timeouts{start: 50 * time.Millisecond, query: 50 * time.Millisecond, write: 50 * time.Millisecond, replace: time.Minute}

func processState(pid int) string {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return ""
	}
	stat, _ := p.Stat()
	return stat.State
}

// stopHelper makes the helper hang, and returns its pid.
func (n *node) stopHelper() int {
	n.t.Helper()
	eventually(n.t, "the helper answers", func() bool {
		_, err := n.Job(n.t.Context(), "any")
		return err == nil
	})
	pid := n.disk.HelperPID()
	must(n.t, unix.Kill(pid, unix.SIGSTOP))
	eventually(n.t, "the helper is stopped", func() bool { return processState(pid) == "T" })
	return pid
}

// startBehindHungHelper starts a manager as if the last one's helper could not die.
func (n *node) startBehindHungHelper() (release func()) {
	n.t.Helper()
	lock, err := os.Create(filepath.Join(n.paths.Runtime, "disk.lock"))
	must(n.t, err)
	must(n.t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	n.t.Cleanup(func() { lock.Close() })
	n.limits = hasty
	n.start()
	return func() { lock.Close() }
}

func TestTheManagerHasNoFileOfTheStateDirectory(t *testing.T) {
	n := newNode(t)
	_, err := n.NextJobNumber(t.Context())
	must(t, err)
	n.Archive(ended("a", 0))
	n.settle()
	same(t, n.past(api.Filter{}), "a")
	uses := func(pid int) bool {
		p, err := procfs.NewProc(pid)
		must(t, err)
		open, err := p.FileDescriptorTargets()
		must(t, err)
		mapped, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		must(t, err)
		return strings.Contains(fmt.Sprint(open, string(mapped)), n.paths.State)
	}
	same(t, []bool{uses(os.Getpid()), uses(n.disk.HelperPID())}, false, true)
}

func TestAKilledHelperCostsNothing(t *testing.T) {
	n := newNode(t)
	var want []string
	for i := range 5 {
		want = append([]string{strconv.Itoa(i)}, want...)
		n.Archive(ended(want[0], 0))
		n.settle()
		must(t, unix.Kill(n.disk.HelperPID(), unix.SIGKILL))
		same(t, n.past(api.Filter{}), want...)
	}
	same(t, n.keptFiles())
}

func TestAStoppedHelperIsReplaced(t *testing.T) {
	n := stoppedNode(t)
	n.limits.replace = 500 * time.Millisecond
	n.start()
	stopped := n.stopHelper()
	n.Archive(ended("a", 0))
	n.settle()
	eventually(t, "the stopped helper has gone", func() bool { return processState(stopped) == "" })
	same(t, n.past(api.Filter{}), "a")
	same(t, n.keptFiles())
}

func TestTheHelperDiesWithTheManager(t *testing.T) {
	const variable = "STORE_TEST_DIRECTORY"
	if dir := os.Getenv(variable); dir != "" {
		n := stoppedNode(t)
		defer n.crash()
		_ = os.RemoveAll(filepath.Dir(n.paths.State)) // This process will not get to clean up.
		n.paths = paths.Paths{Runtime: dir, State: dir}
		n.start()
		fmt.Print(n.stopHelper())
		must(t, unix.Kill(os.Getpid(), unix.SIGKILL))
	}
	manager := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	manager.Env = append(os.Environ(), variable+"="+t.TempDir())
	output, _ := manager.Output() // It kills itself.
	pid, err := strconv.Atoi(string(output))
	must(t, err)
	eventually(t, "the helper has died", func() bool { return processState(pid) == "" || processState(pid) == "Z" })
}

func TestAHungDiskFailsCallsAndLosesNothing(t *testing.T) {
	n := stoppedNode(t)
	n.limits = hasty
	n.start()
	n.Archive(ended("written", 0))
	n.settle()
	stopped := n.stopHelper()

	step := ended("waiting", 0)
	must(t, n.Save(&step))
	n.Archive(step)
	var seen []string
	errScan := n.Scan(t.Context(), api.Filter{}, func(r api.Record) error {
		seen = append(seen, r.Key)
		return nil
	})
	errSteps := n.Steps(t.Context(), "waiting", func(p Past) error {
		seen = append(seen, p.Record.Key)
		return nil
	})
	same(t, seen, "waiting", "waiting")
	_, errJob := n.Job(t.Context(), "another")
	_, errNumber := n.NextJobNumber(t.Context())
	_, errNew := n.ByKey(t.Context(), "new")
	_, errUsed := n.ByKey(t.Context(), "written")
	for i, err := range []error{errScan, errSteps, errJob, errNumber, errNew, errUsed, n.Trouble()} {
		if !strings.Contains(fmt.Sprint(err), n.paths.State+" does not answer") {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	same(t, []bool{errors.Is(errNew, ErrKeyUsed), errors.Is(errUsed, ErrKeyUsed)}, false, true)

	// A call that would wait at all would report that its context has ended.
	over, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := n.Job(over, "another"); err == nil || errors.Is(err, context.Canceled) {
		t.Errorf("a call on a disk that is known to hang gave %v", err)
	}

	must(t, unix.Kill(stopped, unix.SIGCONT))
	n.settle()
	eventually(t, "the trouble is over", func() bool { return n.Trouble() == nil })
	n.crash()
	n.limits = patient
	n.start()
	same(t, n.past(api.Filter{}), "waiting", "written")
	same(t, n.live())
}

func TestAManagerStartsAndStopsBehindAHungHelper(t *testing.T) {
	n := newNode(t)
	first, err := n.NextJobNumber(t.Context())
	must(t, errors.Join(err, n.Save(running("live"))))
	n.Archive(ended("written", 0))
	n.settle()
	n.crash()
	n.startBehindHungHelper()

	for round := range uint64(2) {
		same(t, n.live(), "live@1")
		number, err := n.NextJobNumber(t.Context())
		must(t, err)
		same(t, []uint64{number}, first+1+round)
		if _, err := n.ByKey(t.Context(), "written"); !errors.Is(err, ErrKeyUsed) {
			t.Errorf("a key from before the crash gave %v", err)
		}
		waiting := n.disk.HelperPID()
		if n.stop() == nil {
			t.Error("closing reported no trouble")
		}
		eventually(t, "the waiting helper has gone", func() bool { return processState(waiting) == "" })
		n.start()
	}
}

func TestLateCopiesAreThoseThatTheManagerDoesNotKnow(t *testing.T) {
	n := newNode(t)
	for _, key := range []string{"lost", "loaded", "forgotten", "saved", "archived"} {
		must(t, n.Save(running(key)))
	}
	must(t, n.stop())
	for _, key := range []string{"lost", "saved", "archived"} {
		must(t, os.Remove(n.livePath(key)))
	}
	release := n.startBehindHungHelper()
	same(t, n.live(), "loaded@1", "forgotten@1")
	must(t, n.Save(running("saved")))
	n.Forget("forgotten")
	n.Archive(ended("archived", 0))
	release()
	same(t, revisions(<-n.LateCopies()), "lost@1")
	if _, open := <-n.LateCopies(); open {
		t.Error("more came")
	}

	n.settle()
	n.crash()
	n.reboot()
	n.limits = patient
	n.start()
	same(t, n.live(), "lost@1", "loaded@1", "saved@1")
	if _, open := <-n.LateCopies(); open {
		t.Error("copies came late, although Load had them")
	}
}

func TestNumbersAreReservedAhead(t *testing.T) {
	n := newNode(t)
	var all sync.WaitGroup
	var taken sync.Map
	take := func() {
		number, err := n.NextJobNumber(t.Context())
		if _, again := taken.LoadOrStore(number, true); again || err != nil {
			t.Errorf("number %d: %v", number, err)
		}
	}
	for range disk.NumberBlock {
		all.Go(take)
	}
	all.Wait()
	eventually(t, "the next block is reserved", func() bool {
		n.numbers.mu.Lock()
		defer n.numbers.mu.Unlock()
		return n.numbers.reserving == nil
	})
	n.stopHelper()
	for range disk.NumberBlock {
		take()
	}
}

func TestRecentKeysAreARingThatOutlastsAManager(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys")
	for _, from := range []int{0, recentKeyCount/2 + 1} {
		keys, err := openRecentKeys(path)
		must(t, err)
		var records []*waitingRecord
		for i := range recentKeyCount/2 + 1 {
			records = append(records, &waitingRecord{key: strconv.Itoa(from + i)})
		}
		must(t, errors.Join(keys.add(records), keys.close()))
	}
	keys, err := openRecentKeys(path)
	must(t, err)
	defer keys.close() //nolint:errcheck // It was only read.
	same(t, []bool{keys.has("1"), keys.has("2"), keys.has(strconv.Itoa(recentKeyCount + 1)), keys.has("new")}, false, true, true, false)
	info, err := os.Stat(path)
	must(t, err)
	same(t, []int64{info.Size()}, 8+8*recentKeyCount)
}
