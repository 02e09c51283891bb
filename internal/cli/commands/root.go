// Package commands is the stepmgr command line.
package commands

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/base/version"
)

// An exitStatus is an error that only sets the exit status, for a command that has already
// printed its messages.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// The groups of commands in the help.
const (
	groupRun     = "run"
	groupControl = "control"
	groupInspect = "inspect"
	groupNode    = "node"
)

// Main runs a command line and returns the exit status.
func Main(args []string) int {
	root := treeFor(args)
	root.SetArgs(args)
	err := root.Execute()
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	} else if err != nil {
		say(err.Error())
		return api.ExitFailure
	}
	return 0
}

// treeFor returns the tree of commands for a command line. For run it builds only that
// command, because every step waits for this.
func treeFor(args []string) *cobra.Command {
	if len(args) == 0 || args[0] != "run" {
		return Root()
	}
	root := bareRoot()
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(runCommand())
	return root
}

func bareRoot() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "stepmgr",
		Short: "Run jobs and steps under enforced limits, and leave nothing behind",
		Long: `stepmgr runs and queues jobs in cgroups on one Linux node. It enforces a
limit or refuses it, ends every process of a step, gives true out-of-memory
verdicts, and leaves no process, cgroup or unit behind.`,
		Example:          "  stepmgr run --mem 2G --time 1h -- make -j8",
		SilenceErrors:    true,
		SilenceUsage:     true,
		PersistentPreRun: warnOfWatchedFlags,
	}
	root.SetFlagErrorFunc(explainFlagError)
	return root
}

// Root returns the tree of commands.
func Root() *cobra.Command {
	root := bareRoot()
	add := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, command := range commands {
			command.GroupID = id
			root.AddCommand(command)
		}
	}
	add(groupRun, "Start work:", runCommand(), submitCommand(), jobCommand(), adoptCommand(), pamCommand(), spankCommand())
	add(groupControl, "Control it:", waitCommand(), cancelCommand(), signalCommand(), suspendCommand(), resumeCommand(), updateCommand(),
		holdCommand(), releaseCommand(), requeueCommand())
	add(groupInspect, "See it:", listCommand(), statusCommand(), logsCommand(), withSlurm(whyCommand()), topCommand(), historyCommand(), eventsCommand())
	add(groupNode, "Look after the node:", nodeCommand(), queueCommand(), doctorCommand(), migrateCommand(), compatCommand(), daemonCommand())
	refuseUnknownTopics(root)
	addCompletions(root)
	return withVersion(asGroup(root))
}

// refuseUnknownTopics fixes cobra's commands help and completion, which answer an unknown
// command or shell with their help, and exit with 0.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "completion":
			asGroup(command)
		case "help":
			command.Args = func(_ *cobra.Command, args []string) error {
				if topic, rest, _ := root.Find(args); len(rest) > 0 && topic.HasSubCommands() {
					return unknownCommand(topic, rest[0])
				}
				return nil
			}
		}
	}
}

// withVersion adds --version. It avoids cobra's Version, whose template would link in
// text/template and keep the linker from dropping any method.
func withVersion(root *cobra.Command) *cobra.Command {
	asked, otherwise := root.Flags().BoolP("version", "v", false, "print the version"), root.RunE
	root.RunE = func(command *cobra.Command, args []string) error {
		if !*asked {
			return otherwise(command, args)
		}
		_, err := fmt.Fprintln(command.OutOrStdout(), "stepmgr", version.Version)
		return err
	}
	return root
}

// asGroup makes a command that only has subcommands refuse anything else.
func asGroup(command *cobra.Command) *cobra.Command {
	command.Args = cobra.ArbitraryArgs
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 {
			return command.Help()
		}
		return unknownCommand(command, args[0])
	}
	return command
}

func unknownCommand(group *cobra.Command, name string) error {
	problem := fmt.Sprintf("unknown command %q", name)
	group.SuggestionsMinimumDistance = 2
	if hint := commandHint(group, name); hint != "" {
		problem += fmt.Sprintf(" (did you mean \"stepmgr %s\"?)", hint)
	} else if similar := group.SuggestionsFor(name); len(similar) > 0 {
		problem += fmt.Sprintf(" (did you mean %q?)", similar[0])
	}
	return usageError(group, problem)
}

func usageError(command *cobra.Command, problem string) error {
	return fmt.Errorf("%s; see \"%s --help\"", problem, command.CommandPath())
}

// arguments requires exactly the named arguments.
func arguments(names ...string) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < len(names) {
			return usageError(command, names[len(args)]+" is missing")
		} else if len(args) > len(names) {
			return usageError(command, fmt.Sprintf("unexpected argument %q", args[len(names)]))
		}
		return nil
	}
}

// say writes a one-line message to standard error.
func say(message string) {
	fmt.Fprintln(os.Stderr, "stepmgr:", safetext.Line(strings.ReplaceAll(message, "\n", "; ")))
}

func warn(message string) { say("warning: " + message) }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// writeJSON writes one document, indented or on a single line.
func writeJSON[T any](out io.Writer, value T, indent bool) error {
	var document strings.Builder
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	if indent {
		encoder.SetIndent("", "  ")
	}
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := out.Write(safetext.JSON([]byte(document.String())))
	return err
}
