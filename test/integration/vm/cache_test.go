package vm

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestCacheBuildsOnceAndKeepsEntriesInUse(t *testing.T) {
	t.Setenv("STEPMGR_VM_CACHE", t.TempDir())
	builds := 0
	open := func(input string) entry {
		t.Helper()
		e, err := cached(t.Context(), "thing", []string{input}, func(string) error {
			builds++
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		return e
	}

	old := open("old")
	open("new").close()
	if _, err := os.Stat(old.path(".")); err != nil {
		t.Errorf("entry in use was removed: %v", err)
	}
	old.close()
	open("new").close()
	if _, err := os.Stat(old.path(".")); err == nil {
		t.Error("stale entry was kept")
	}
	if builds != 2 {
		t.Errorf("built %d times, want 2", builds)
	}
}

func TestFailedBuildLeavesNoEntry(t *testing.T) {
	root := t.TempDir()
	t.Setenv("STEPMGR_VM_CACHE", root)
	failure := errors.New("no mirror")
	if _, err := cached(t.Context(), "thing", nil, func(string) error { return failure }); !errors.Is(err, failure) {
		t.Errorf("got %v, want %v", err, failure)
	}
	if left, err := os.ReadDir(filepath.Join(root, "thing")); err != nil || len(left) > 0 {
		t.Errorf("left %v (%v)", left, err)
	}
}
