package logout

import (
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhichJobsALogoutThreatens(t *testing.T) {
	for name, c := range map[string]struct {
		job                       Job
		outlasts, diesWithSession bool
	}{
		"attached":              {Job{Attached: true, InSession: true}, false, true},
		"nohup":                 {Job{Attached: true, IgnoresHangup: true, InSession: true}, true, true},
		"nohup in a service":    {Job{Attached: true, IgnoresHangup: true}, true, false},
		"detached":              {Job{InSession: true}, true, false},
		"detached, yet beneath": {Job{InSession: true, Beneath: true}, true, true},
	} {
		if c.job.outlastsLogin() != c.outlasts || c.job.diesWithSession() != c.diesWithSession {
			t.Errorf("%s: outlasts the login %v, dies with the session %v", name, c.job.outlastsLogin(), c.job.diesWithSession())
		}
	}
}

func TestOnlyAJobThatLastsGetsASession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var holds, releases int
		hold := func() func() {
			holds++
			return func() { releases++ }
		}
		short, long := after(attachedDelay, hold), after(attachedDelay, hold)
		short()
		time.Sleep(2 * attachedDelay)
		long()
		if holds != 1 || releases != 1 {
			t.Errorf("want one hold and one release, have %d and %d", holds, releases)
		}
	})
}

func TestStartsShareOneWaitForALogindThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &lingering{requested: make(chan struct{}, 1)} // Nothing works on its requests.
		began := time.Now()
		for range 3 {
			l.hold()
			if l.await(answerTimeout) == nil {
				t.Error("the start was not warned")
			}
		}
		if waited := time.Since(began); waited != answerTimeout {
			t.Errorf("three starts waited for %s", waited)
		}
	})
}

func TestTheUndoUnitKeepsItsStampAndLeavesNoFile(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for _, stamp := range []string{"", "2026-01-02T03:04:05.6Z"} {
		if err := writeUndoUnit(stamp); err != nil {
			t.Fatal(err)
		} else if got, exists := readUndoUnit(); !exists || got != stamp {
			t.Errorf("want the stamp %q, have %q", stamp, got)
		}
	}
	if err := removeUndoUnit(); err != nil {
		t.Fatal(err)
	}
	for _, pattern := range []string{"stepmgr*", "*/stepmgr*"} {
		if left, _ := filepath.Glob(filepath.Join(os.Getenv("HOME"), ".local/share/systemd/user", pattern)); left != nil {
			t.Error("left behind:", left)
		}
	}
}
