package compat

import (
	"go/types"
	"os"
	"slices"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func TestExportedGoNamesStay(t *testing.T) {
	t.Parallel()
	report := apidiff.ModuleChanges(loadPublic(t, releasedSource(t)), loadPublic(t, checkout))
	for _, change := range report.Changes {
		if !change.Compatible {
			t.Error(change.Message)
		}
	}
}

// loadPublic loads the packages that other modules can import.
func loadPublic(t *testing.T, root string) *apidiff.Module {
	t.Helper()
	entries, err := os.ReadDir(root)
	if err != nil {
		t.Fatal(err)
	}
	var patterns []string
	for _, entry := range entries {
		if name := entry.Name(); entry.IsDir() && name[0] != '.' && !slices.Contains([]string{"cmd", "internal", "test", "tools"}, name) {
			patterns = append(patterns, "./"+name+"/...")
		}
	}
	loaded, err := packages.Load(&packages.Config{
		// NeedSyntax makes this process read the files, so that go test's cache notices a change to one.
		Mode:    packages.NeedName | packages.NeedTypes | packages.NeedSyntax,
		Context: t.Context(), Dir: root,
		// These settings are those of the program's builds, so that both share Go's build cache.
		Env: append(os.Environ(), "CGO_ENABLED=0"), BuildFlags: []string{"-trimpath"},
	}, patterns...)
	if err != nil || packages.PrintErrors(loaded) > 0 || len(loaded) == 0 {
		t.Fatalf("cannot load the packages of %s: %v", root, err)
	}
	var public []*types.Package
	for _, p := range loaded {
		public = append(public, p.Types)
	}
	return &apidiff.Module{Path: "github.com/stepmgr/stepmgr", Packages: public}
}
