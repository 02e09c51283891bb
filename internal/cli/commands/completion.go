package commands

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/api"
)

// completionTimeout is how long a manager or the name service may hold up a shell.
const completionTimeout = time.Second

// A suggester lists the values that could stand at the cursor. The shell keeps
// those that begin with what has been typed.
type suggester func(ctx context.Context) []cobra.Completion

func suggest(values ...string) suggester {
	return func(context.Context) []cobra.Completion { return values }
}

// inTime runs a suggester under a timeout. It also abandons one that hangs in the kernel, as
// on a dead NFS home.
func inTime(ctx context.Context, s suggester) []cobra.Completion {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	found := make(chan []cobra.Completion, 1)
	go func() { found <- s(ctx) }()
	select {
	case values := <-found:
		return values
	case <-time.After(completionTimeout * 3 / 2):
		return nil
	}
}

// completeArguments takes a suggester for each argument, in order.
func completeArguments(each ...suggester) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) >= len(each) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completeValue(each[len(args)])(command, args, typed)
	}
}

func completeValue(s suggester) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		return inTime(command.Context(), s), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeList completes the last item of a list that is separated by commas.
func completeList(s suggester) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) (lists []cobra.Completion, _ cobra.ShellCompDirective) {
		earlier := typed[:strings.LastIndexByte(typed, ',')+1]
		for _, item := range inTime(command.Context(), s) {
			lists = append(lists, earlier+item)
		}
		return lists, cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFiles(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

// completeCommand offers the programs on the PATH for run's command, and files for its arguments.
func completeCommand(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 || strings.ContainsRune(typed, '/') || strings.HasPrefix(typed, ".") {
		return completeFiles(command, args, typed)
	}
	return inTime(command.Context(), suggestPrograms(typed)), cobra.ShellCompDirectiveDefault
}

func completeDisk(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	disks, directive := completeValue(suggestDisks)(command, args, typed)
	return disks, directive | cobra.ShellCompDirectiveNoSpace
}

// completeWarning offers the signals that programs commonly take as a warning, and leaves the duration to be typed.
func completeWarning(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return []cobra.Completion{"USR1@", "USR2@", "TERM@", "INT@", "HUP@"}, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

// flagCompletion returns nil for a flag, such as --mem, whose values cannot be listed.
func flagCompletion(command, flag string) cobra.CompletionFunc {
	switch flag {
	case "job":
		switch command {
		case "run":
			return completeValue(suggestLive(mayControl, isMain, hasStarted))
		case "cancel", "hold", "release":
			return completeList(suggestLive(mayControl))
		}
		return completeList(suggestLiveAndRecent)
	case "after", "after-ok", "after-fail", "after-start":
		return completeList(suggestLive(isMain))
	case "name":
		return completeValue(suggestNames)
	case "on-oom":
		return completeValue(suggest(string(api.OOMContinue), string(api.OOMTerm), string(api.OOMKill)))
	case "signal":
		return completeWarning
	case "begin":
		return completeValue(suggest("now", "+1h", "22:00", "tomorrow"))
	case "state":
		return completeList(suggestStates(command))
	case "user", "owner":
		if command == "adopt" || flag == "owner" {
			return completeValue(suggestUsers)
		}
		return completeList(suggestUsers)
	case "gres":
		return completeList(suggestResources)
	case "io-max":
		return completeDisk
	case "skip":
		return completeList(suggestChecks)
	case "since", "until":
		return completeValue(suggest("today", "yesterday", "1h", "1d", "7d"))
	case "report", "output", "error", "config", "mounts":
		return completeFiles
	}
	return nil
}

// addCompletions registers the completions for the flags of a command and of its
// subcommands. A shell offers file names only where a completion asks for them.
func addCompletions(command *cobra.Command) {
	command.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	if command.Name() == "import" {
		command.ValidArgsFunction = completeFiles
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if complete := flagCompletion(command.Name(), flag.Name); complete != nil {
			// This fails only if the flag is unknown or already has a completion.
			_ = command.RegisterFlagCompletionFunc(flag.Name, complete)
		}
	})
	for _, below := range command.Commands() {
		addCompletions(below)
	}
}
