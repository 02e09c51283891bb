package store

import (
	"cmp"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/queue"
)

// submitted returns the files of a pending job whose environment is no valid text.
func submitted(t *testing.T, id string) []SpoolChange {
	command, errCommand := SaveCommand(id, Command{Spec: api.StepSpec{Command: api.Texts("true"), CallerEnvironment: api.Texts("A=\xff")}})
	state, errState := SaveSubmission(&queue.Submission{ID: id, Key: "key" + id, Parts: []*queue.Part{
		{Indices: indices.Of(0), Terms: queue.Terms{Stage: queue.Pending, Attempt: 1, Limits: queue.LimitsOf(api.Limits{})}},
	}})
	must(t, cmp.Or(errCommand, errState))
	return []SpoolChange{command, state}
}

func spoolFiles(t *testing.T, s *Store) (names []string) {
	entries, err := os.ReadDir(s.spoolDir())
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestTheSpoolIsReadBackWholeAndKeptPrivate(t *testing.T) {
	n := newNode(t)
	pause, err := SavePause(&api.Pause{Reason: "repairs"})
	must(t, err)
	changes := []SpoolChange{pause}
	for id := range spoolBatchFiles + 1 {
		changes = append(changes, submitted(t, strconv.Itoa(id))...)
	}
	must(t, n.WriteSpool(t.Context(), append(changes, RemoveSubmission("7")...)))
	n.restart()
	spool, err := n.LoadSpool(t.Context())
	if must(t, err); len(spool.Submissions) != spoolBatchFiles || spool.Paused.Reason != "repairs" || spool.Cleanup != nil {
		t.Errorf("%d submissions, the pause %v and the cleanup %v", len(spool.Submissions), spool.Paused, spool.Cleanup)
	}
	command, err := n.ReadCommand(t.Context(), "8")
	if must(t, err); !reflect.DeepEqual(command.Spec.CallerEnvironment, api.Texts("A=\xff")) {
		t.Errorf("the environment is %q", command.Spec.CallerEnvironment)
	}
	if _, err := n.ReadCommand(t.Context(), "7"); api.CodeOf(err) != api.InvalidArgument {
		t.Errorf("a removed command gives %v", err)
	}
	for path, want := range map[string]os.FileMode{n.spoolDir(): 0o700, filepath.Join(n.spoolDir(), "8.command"): 0o600} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
	}
}

func TestADamagedSubmissionIsSetAsideAndItsEnvironmentDeleted(t *testing.T) {
	for _, damage := range []string{`{"version":1,"cont`, "{}", `{"version":1,"content":{"id":"2","key":"k","parts":[null]}}`} {
		n := newNode(t)
		changes := append(submitted(t, "1"), submitted(t, "2")[0], SpoolChange{Name: "2.json", Data: []byte(damage)})
		must(t, n.WriteSpool(t.Context(), append(changes, submitted(t, "3")[0], SpoolChange{Name: "4.command.new", Data: []byte("half")})))
		spool, err := n.LoadSpool(t.Context())
		if must(t, cmp.Or(err, n.WriteSpool(t.Context(), spool.Cleanup))); len(spool.Submissions) != 1 {
			t.Errorf("with %s, %d were read", damage, len(spool.Submissions))
		}
		same(t, spoolFiles(t, n.Store), "1.command", "1.json", "2.json.damaged")
	}
}

func TestASpoolOfALaterReleaseIsLeftAlone(t *testing.T) {
	n := newNode(t)
	must(t, n.WriteSpool(t.Context(), []SpoolChange{{Name: "1.json", Data: []byte(`{"version":2,"content":{"id":1}}`)}}))
	if _, err := n.LoadSpool(t.Context()); !WrittenByNewer(err) || !strings.Contains(err.Error(), "1.json") {
		t.Errorf("have %v", err)
	}
}

func TestAnArraysJobsAreFoundByItsIDAndItsSummaryIsNotListed(t *testing.T) {
	n := newNode(t)
	one, whole := ended("one", 0).Record, ended("whole", 1).Record
	one.Job, one.Name, one.Array = "9_1", "fit", &api.Array{ID: "9"}
	whole.Job, whole.Array = "9", &api.Array{ID: "9", States: map[api.State]int{api.Completed: 1}}
	n.Archive(ended("other", 0))
	n.ArchiveRecord(one)
	n.ArchiveRecord(whole)
	for range 2 {
		same(t, n.past(api.Filter{Job: "9"}), "one")
		same(t, n.past(api.Filter{Name: "fit"}), "one")
		if past, err := n.Job(t.Context(), "9"); past == nil || !past.Record.WholeArray() {
			t.Errorf("the array is %v, %v", past, err)
		}
		if n.Sync(t.Context()); len(n.waiting()) > 0 {
			t.Error("records wait after a sync")
		}
	}
}
