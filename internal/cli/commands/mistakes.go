package commands

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// explainFlagError adds the likely cause to an error of the flag parser.
func explainFlagError(command *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		switch flag, value := invalid.GetFlag(), invalid.GetValue(); {
		case flag.NoOptDefVal == "true" && flag.Name != limits.PrivateTmpFlag:
			return fmt.Errorf("--%s is a switch, and %q is neither true nor false; write --%[1]s or --%[1]s=false", flag.Name, value)
		case strings.HasPrefix(value, "--"):
			return usageError(command, fmt.Sprintf("--%s needs a value, but is followed by %q", flag.Name, value))
		}
		return err // It names its own remedy.
	}
	problem := err.Error()
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name := unknown.GetSpecifiedName()
		if letters := unknown.GetSpecifiedShortnames(); letters != "" {
			name, _, _ = strings.Cut(letters, "=")
		}
		if _, notSignal := signals.Parse(name); notSignal == nil && command.Name() == "signal" {
			return fmt.Errorf("the signal comes after the id, without a dash; write \"stepmgr signal ID %s\"", name)
		} else if hint := flagHint(command, name); hint != "" {
			problem += " (" + hint + ")"
		} else if similar := similarFlag(command.Flags(), name); similar != "" {
			problem += fmt.Sprintf(" (did you mean --%s?)", similar)
		}
	}
	return usageError(command, problem)
}

// flagHint returns a hint for an unknown flag that belongs to a related command, or that is
// Slurm's name for one of our flags.
func flagHint(command *cobra.Command, name string) string {
	ours := map[string]string{
		"job-name": "name", "J": "name", "label": "name", "dependency": "after-ok", "afterok": "after-ok", "afterany": "after",
		"afternotok": "after-fail", "nice": "priority", "requeue": "retry", "retries": "retry", "gpus": "gres",
	}[name]
	if ours != "" && command.Flags().Lookup(ours) != nil {
		return fmt.Sprintf("did you mean --%s?", ours)
	}
	isRunWithoutFlag := command.Name() == "run" && command.Flags().Lookup(name) == nil
	switch command := command.Name(); {
	case isRunWithoutFlag && submitCommand().Flags().Lookup(cmp.Or(ours, name)) != nil:
		return `that is for "stepmgr submit"`
	case command == "submit" && (name == "detach" || name == "queue"):
		return "a submitted job always queues, and is always detached"
	case command == "submit" && name == "wait":
		return `give the id to "stepmgr wait", or use "stepmgr run --queue"`
	case command == "submit" && (name == "id" || name == "job" || name == "step"):
		return "a submitted job is a new one, and gets a number; label it with --name"
	case command == "submit" && name == "wrap":
		return "write -- sh -c 'COMMANDS'"
	case command == "update" && (name == "hold" || name == "release"):
		return fmt.Sprintf(`use "stepmgr %s"`, name)
	}
	return ""
}

// commandHint returns our name for a command that other queueing systems call differently.
func commandHint(group *cobra.Command, name string) string {
	if group.Name() == "queue" {
		return map[string]string{"list": "list", "add": "submit", "submit": "submit", "hold": "hold", "release": "release", "stop": "queue pause", "start": "queue resume"}[name]
	} else if group.HasParent() {
		return ""
	}
	return map[string]string{
		"sbatch": "submit", "batch": "submit", "add": "submit", "enqueue": "submit", "squeue": "list", "scancel": "cancel",
		"retry": "requeue", "rerun": "requeue", "restart": "requeue", "resubmit": "requeue", "unhold": "release", "pause": "queue pause",
	}[name]
}

// similarFlag finds the flag that a name abbreviates or extends, as --memory does --mem.
func similarFlag(flags *pflag.FlagSet, name string) (similar string) {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	flags.VisitAll(func(flag *pflag.Flag) {
		related := len(name) > 1 && (strings.HasPrefix(flag.Name, name) || strings.HasPrefix(name, flag.Name))
		if !flag.Hidden && (flag.Name == name || (related && similar == "")) {
			similar = flag.Name
		}
	})
	return similar
}

// A watchedValue keeps the warning about a flag's last value until the command
// runs. Flags are also parsed for completion, which must print nothing.
type watchedValue struct {
	pflag.Value
	warningFor func(text string) string
	warning    string
}

func (w *watchedValue) Set(text string) error {
	w.warning = w.warningFor(text)
	return w.Value.Set(text)
}

// watchFlags makes the command warn of a value that is accepted, but is probably a mistake.
// warningFor returns "" for a value that looks right.
func watchFlags(flags *pflag.FlagSet, warningFor func(text string) string, names ...string) {
	for _, name := range names {
		flag := flags.Lookup(name)
		flag.Value = &watchedValue{Value: flag.Value, warningFor: warningFor}
	}
}

func warnOfWatchedFlags(command *cobra.Command, _ []string) {
	command.Flags().Visit(func(flag *pflag.Flag) {
		if value, ok := flag.Value.(*watchedValue); ok && value.warning != "" {
			warn(fmt.Sprintf("--%s: %s", flag.Name, value.warning))
		}
	})
}
