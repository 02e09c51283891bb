package doctor

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// storeWithOneStep has the real store write its files, whose names and forms doctor must know.
func storeWithOneStep(t *testing.T) paths.Paths {
	p := paths.Paths{Runtime: t.TempDir(), State: t.TempDir(), Config: filepath.Join(t.TempDir(), "stepmgr.yaml")}
	s, err := store.Open(p, store.Retention{MaxAge: time.Hour, MaxRecords: 10}, slog.New(slog.DiscardHandler))
	must(t, err)
	_, err = s.NextJobNumber(t.Context())
	must(t, err)
	must(t, s.Save(&store.Step{
		SavedStep: job.SavedStep{Phase: job.StageRunning, StepState: job.StepState{JobKey: "key", Record: api.Record{Key: "key"}}},
		Site:      placement.Site{Slice: "stepmgr-1.slice", Scope: "stepmgr-1.scope"},
	}))
	must(t, s.Close())
	return p
}

func TestDamagedFiles(t *testing.T) {
	p := storeWithOneStep(t)
	expectCodes(t, judgeHistory(p.State).findings)
	expectCodes(t, judgeHistory(filepath.Join(p.State, "not/yet")).findings)
	expectCodes(t, judgeState(p).findings, NoManager)
	expectCodes(t, judgeConfig(p).findings)

	for _, pattern := range []string{p.State + "/*", p.Runtime + "/*/*"} {
		files, _ := filepath.Glob(pattern)
		for _, file := range files {
			must(t, os.Truncate(file, 5))
		}
	}
	must(t, os.WriteFile(filepath.Join(stepsDir(p), "old.json.damaged"), nil, 0o600))
	must(t, os.WriteFile(p.Config, []byte("colour: red\n"), 0o600))
	expectCodes(t, judgeHistory(p.State).findings, HistoryDamaged, JobNumberDamaged)
	expectCodes(t, judgeHistory(p.Config).findings, HistoryUnwritable)
	expectCodes(t, judgeState(p).findings, StateDamaged, DamagedFileKept)
	expectCodes(t, judgeConfig(p).findings, BadConfig)
}

func TestOwnership(t *testing.T) {
	state, err := readSaved(storeWithOneStep(t))
	must(t, err)
	var names []string
	for _, u := range unowned([]unit{
		{name: "stepmgr-1.slice", slice: "stepmgr-1.slice"},
		{name: "stepmgr-1.scope", slice: "stepmgr-1.slice"},
		{name: "stepmgr-1-0.scope", slice: "stepmgr-1.slice"},
		{name: "stepmgr-2.slice", slice: "stepmgr-2.slice"},
		{name: "stepmgr-2.scope", slice: "stepmgr-2.slice"},
	}, state) {
		names = append(names, u.name)
	}
	if want := []string{"stepmgr-1-0.scope", "stepmgr-2.slice"}; !slices.Equal(names, want) {
		t.Errorf("want %v, have %v", want, names)
	}
	for name, want := range map[string]bool{`stepmgr-a\x2db.slice`: true, "stepmgr-a-b.slice": false, "stepmgr.slice": false, "stepmgr-init": false} {
		if isJobSlice(name) != want {
			t.Errorf("%s: want %v", name, want)
		}
	}
}
