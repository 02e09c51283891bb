package commands

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// taskFlags are the flags about a command's tasks that run and submit share.
type taskFlags struct {
	tasks          int
	stdout, stderr string
}

func (t *taskFlags) registerCount(flags *pflag.FlagSet) {
	t.tasks = 1
	set := func(text string) (err error) {
		t.tasks, err = parseTaskCount(text)
		return err
	}
	flags.FuncP("ntasks", "n", "run `TASKS` copies of the command (default 1)", set)
	flags.Func("tasks", "the same as --ntasks", set)
	flags.Lookup("tasks").Hidden = true
}

// registerOutput puts a condition, such as "with --detach, ", before each flag's help.
func (t *taskFlags) registerOutput(flags *pflag.FlagSet, condition string) {
	flags.StringVarP(&t.stdout, "output", "o", "", condition+"write standard output to the file `PATTERN`, in which %j is the job's id (default: keep it for \"stepmgr logs\")")
	flags.StringVarP(&t.stderr, "error", "e", "", condition+"write standard error to the file `PATTERN` (default: as --output)")
	watchFlags(flags, outputNameWarning, "output", "error")
}

// describeDetached fills in what the manager needs to run a command as if this process had forked it.
func (t *taskFlags) describeDetached(spec *api.StepSpec, argv []string) error {
	spec.Command, spec.Tasks, spec.Stdout, spec.Stderr = api.Texts(argv...), t.tasks, api.Text(t.stdout), api.Text(t.stderr)
	return reach.DescribeCaller(spec)
}

func checkCommand(command *cobra.Command, argv []string) error {
	switch {
	case len(argv) == 0:
		return usageError(command, "COMMAND is missing")
	case command.ArgsLenAtDash() < 0 && command.Flags().Changed(limits.PrivateTmpFlag) && isSize(argv[0]):
		return fmt.Errorf("%q would be run as the command; if it is the size, write --private-tmp=%s, and otherwise put \"--\" before it", argv[0], argv[0])
	case command.ArgsLenAtDash() < 0 && len(argv) > 2 && argv[1] == "--" && slices.Contains([]string{"true", "false", "no"}, argv[0]):
		example := "--detach=false"
		if command.Flags().Lookup("detach") == nil {
			example = "--hold=false"
		}
		return fmt.Errorf("%q would be run as the command, because a switch takes its value only after \"=\"; write the switch alone, or as in %s", argv[0], example)
	}
	return nil
}

func isSize(text string) bool {
	_, err := quantity.ParseSize(text)
	return err == nil
}

// parseTaskCount also takes Go's forms, such as 0x10 and +4, but never reads 010 as octal.
func parseTaskCount(text string) (int, error) {
	count, err := quantity.ParseCount(strings.TrimPrefix(text, "+"))
	if other, errOther := strconv.ParseUint(text, 0, 63); err != nil && errOther == nil {
		count, err = other, nil
	}
	if err == nil && (count < 1 || count > api.MaxTasks) {
		err = fmt.Errorf("a step has 1 to %d tasks", api.MaxTasks)
	}
	return int(count), err
}

// fileNameWarning catches a flag that has taken the next one for its value, as
// happens when a script's variable is unset.
func fileNameWarning(name string) string {
	if len(name) < 2 || name[0] != '-' {
		return ""
	}
	return fmt.Sprintf("%q is taken as the name of the file; if the name is missing, add it", name)
}

func outputNameWarning(name string) string {
	switch name {
	case "":
		return "the name is empty, so the flag is ignored"
	case "-":
		return `a detached step has no terminal, so "-" is taken as the name of a file`
	}
	return fileNameWarning(name)
}
