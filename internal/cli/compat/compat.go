// Package compat implements Slurm's commands, which stepmgr runs when it is called by one
// of their names. It keeps no state: each command turns its arguments into calls of the Go
// client, and formats the records as Slurm would.
package compat

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/base/version"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/launch"
)

// A command is our implementation of one of Slurm's commands.
type command struct {
	// usage is the command's help, without the introduction that all commands share.
	usage   string
	options getopt.Table
	// runsCommand is true if the first operand is a command to run, so that no options follow it.
	runsCommand bool
	run         func(ctx context.Context, options []getopt.Option, operands []string) error
}

// Names lists the commands.
func Names() []string {
	return []string{"sbatch", "squeue", "scancel", "sacct", "sinfo", "srun", "scontrol", "sacctmgr"}
}

// commandOf builds only the command that is asked for, because it is called at every start of stepmgr.
func commandOf(name string) (c command, known bool) {
	switch name {
	case "sbatch":
		return sbatchCommand(), true
	case "squeue":
		return squeueCommand(), true
	case "scancel":
		return scancelCommand(), true
	case "sacct":
		return sacctCommand(), true
	case "sinfo":
		return sinfoCommand(), true
	case "srun":
		return srunCommand(), true
	case "scontrol":
		return scontrolCommand(), true
	case "sacctmgr":
		return sacctmgrCommand(), true
	}
	return c, false
}

// An exitStatus is an error that sets the exit status. The command has already printed its messages.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Main runs the command line if the program was called as one of Slurm's commands, or as
// the launcher that sbatch and srun put in front of a script or task. Otherwise handled is
// false.
func Main(argv []string) (status int, handled bool) {
	if len(argv) > 1 && argv[1] == launch.ScriptFlag {
		return launch.RunScript(argv[2:]), true
	} else if len(argv) > 1 && argv[1] == launch.TaskFlag {
		return launch.RunTask(argv[2:]), true
	}
	c, known := commandOf(ownName())
	if !known {
		return 0, false
	}
	err := c.execute(argv[1:])
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status), true
	}
	say("error: " + err.Error())
	if _, unreadable := errors.AsType[getopt.Unreadable](err); unreadable && c.runsCommand {
		return 255, true
	}
	return 1, true
}

func (c command) execute(args []string) error {
	parse := c.options.Parse
	if c.runsCommand {
		parse = c.options.ParseUntilOperand
	}
	options, operands, err := parse(args)
	if err != nil {
		return err
	}
	for _, option := range options {
		switch option.Name {
		case "version":
			_, err = fmt.Printf("stepmgr %s (as %s; this is not Slurm)\n", version.Version, ownName())
			return err
		case "help", "usage":
			_, err = fmt.Printf("This %s is stepmgr's, and not Slurm's. It works on this node alone.\n\n%s\n\n%s\n", ownName(), c.usage,
				"The page slurm-commands.md of stepmgr's manual lists what is supported.")
			return err
		}
	}
	return c.run(context.Background(), options, operands)
}

func ownName() string { return filepath.Base(os.Args[0]) }

// say writes one line to standard error.
func say(message string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", ownName(), safetext.Line(strings.ReplaceAll(message, "\n", "; ")))
}

func unsupported(option getopt.Option) error {
	return fmt.Errorf("--%s is not supported by stepmgr; remove it", option.Name)
}

func noOperands(operands []string) error {
	if len(operands) > 0 {
		return fmt.Errorf("unexpected argument %.80q; see --help", operands[0])
	}
	return nil
}
