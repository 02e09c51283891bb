package compat

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/cli/commands"
	"github.com/stepmgr/stepmgr/test/compat/released"
)

// The lines of --help that name a subcommand, and a flag with its shorthand and its value.
var (
	commandLine = regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) +[A-Z]`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:-(\w),|   ) --([a-z-]+)( \S)?`)
)

func TestCommandsAndFlagsStay(t *testing.T) {
	t.Parallel()
	program, err := released.Program(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	root := commands.Root()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	if seen := compareCommand(t, program, nil, root); !slices.Contains(seen, "job create --mem") {
		t.Errorf("the release's help was not understood: it seems to have only %q", seen)
	}
}

// compareCommand checks a command and those below it against the released
// program's help, and returns the flags that it has found there.
func compareCommand(t *testing.T, program string, path []string, current *cobra.Command) (seen []string) {
	out, err := exec.CommandContext(t.Context(), program, append(slices.Clone(path), "--help")...).Output()
	if err != nil {
		t.Fatalf("the release's help for %q: %v", path, err)
	}
	_, help, _ := strings.Cut(string(out), "\nUsage:\n")
	_, help, _ = strings.Cut(help, "\n\n")

	current.InitDefaultHelpFlag()
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		shorthand, name, tookValue := match[1], match[2], match[3] != ""
		seen = append(seen, strings.Join(path, " ")+" --"+name)
		switch flag := current.Flag(name); {
		case flag == nil:
			t.Errorf("%s has lost --%s", current.CommandPath(), name)
		case shorthand != "" && flag.Shorthand != shorthand:
			t.Errorf("%s has lost -%s for --%s", current.CommandPath(), shorthand, name)
		case tookValue != (flag.NoOptDefVal == ""):
			t.Errorf("%s has changed whether --%s takes a value", current.CommandPath(), name)
		}
	}
	for _, match := range commandLine.FindAllStringSubmatch(help, -1) {
		if below, _, err := current.Find(match[1:]); err != nil || below == current {
			t.Errorf("%s has lost the command %s", current.CommandPath(), match[1])
		} else {
			seen = append(seen, compareCommand(t, program, append(slices.Clone(path), match[1]), below)...)
		}
	}
	return seen
}
