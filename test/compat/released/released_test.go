package released

import (
	"strings"
	"testing"
)

func TestACloneWithoutTheReleaseNamesTheRemedy(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Chdir(t.TempDir())
	if _, err := run(t.Context(), ".", "git", "init"); err != nil {
		t.Fatal(err)
	}
	// The second attempt shows that the first has left nothing in the cache.
	for range 2 {
		if _, err := Source(t.Context()); err == nil || !strings.Contains(err.Error(), "git fetch --unshallow") {
			t.Fatalf("have %v", err)
		}
	}
}
