package commands

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/cli/doctor"
	"github.com/stepmgr/stepmgr/migrate"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	var asJSON, overrun bool
	var mounts string
	command := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Check this node, and say how to fix what is wrong",
		Long: `doctor checks the node's cgroups and stepmgr's files and steps, and runs a small
job over its memory limit. It needs no daemon. Each finding has a stable code, a
severity and the command that fixes it.

It exits with 0 if the node is healthy or has only warnings, 1 if a check fails,
and 125 for bad usage.`,
		Example: `  stepmgr doctor --skip test-job
  ssh node7 cat /proc/self/mountinfo | stepmgr doctor --mounts -`,
		Args: arguments(),
		RunE: func(command *cobra.Command, _ []string) (err error) {
			switch {
			case overrun:
				return doctor.Overrun()
			case mounts != "" && options.Fix:
				return usageError(command, "--fix changes this machine, and --mounts judges another; give only one")
			case mounts != "":
				if options.Table, err = readMountTable(mounts); err != nil {
					return fmt.Errorf("--mounts: %w", err)
				}
			}
			if options.Fix && slices.Contains(options.Skip, "leftovers") {
				warn("--fix only removes leftovers, so it does nothing with --skip leftovers")
			}
			report, err := doctor.Run(command.Context(), options)
			if err != nil {
				return err
			} else if asJSON {
				err = writeJSON(os.Stdout, report, true)
			} else {
				err = report.Write(os.Stdout)
			}
			if err == nil && !report.Healthy {
				return exitStatus(1)
			}
			return err
		},
	}
	flags := command.Flags()
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON")
	nameFlag(flags, &mounts, "mounts", checkNotEmpty, "judge only the mount table in `FILE`: a saved /proc/mounts or mountinfo")
	flags.BoolVar(&options.Fix, "fix", false, "remove stepmgr's own empty leftovers")
	flags.StringSliceVar(&options.Skip, "skip", nil, "leave out each `CHECK` of a comma-separated list")
	flags.BoolVar(&overrun, doctor.OverrunFlag, false, "be the test job")
	flags.Lookup(doctor.OverrunFlag).Hidden = true
	return command
}

func readMountTable(path string) (*migrate.Layout, error) {
	const maxTable = 64 << 20
	if path == "-" {
		path = "/dev/stdin"
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w; name a saved copy of /proc/self/mountinfo", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTable+1))
	if err != nil {
		return nil, fmt.Errorf("%w; name a saved copy of /proc/self/mountinfo", err)
	} else if len(text) > maxTable {
		return nil, fmt.Errorf("%s is too large for a mount table; name a saved copy of /proc/self/mountinfo", path)
	}
	layout, err := migrate.ParseMounts(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &layout, nil
}
