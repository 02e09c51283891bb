package commands

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/base/version"
)

func printed(t *testing.T, root *cobra.Command, args ...string) string {
	t.Helper()
	var out strings.Builder
	root.SetOut(&out)
	root.SetArgs(args)
	if err := root.Execute(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestVersion(t *testing.T) {
	for _, flag := range []string{"--version", "-v"} {
		if got := printed(t, Root(), flag); got != "stepmgr "+version.Version+"\n" {
			t.Errorf("%s prints %q", flag, got)
		}
	}
}

func TestRunIsTheSameInATreeOfItsOwn(t *testing.T) {
	args := []string{"run", "--help"}
	if alone, among := printed(t, treeFor(args), args...), printed(t, Root(), args...); alone != among || !strings.Contains(alone, "stepmgr run") {
		t.Errorf("alone:\n%s\namong the others:\n%s", alone, among)
	}
}

func TestUpdateShowsNoDefault(t *testing.T) {
	if help := printed(t, Root(), "update", "--help"); strings.Contains(help, "default") || !strings.Contains(help, "--grace") {
		t.Error(help)
	}
}
