package commands

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/migrate/slurmconf"
)

func importCommand() *cobra.Command {
	var node string
	var asJSON bool
	command := &cobra.Command{
		Use:   "import [flags] FILE...",
		Short: "Turn Slurm's configuration into a stepmgr.yaml",
		Long: `import reads Slurm's slurm.conf, cgroup.conf, gres.conf and allowed-devices
file, under any names and in any order. It prints a stepmgr.yaml for one node on
standard output, and what became of each key on standard error. It changes
nothing and needs no manager.

From slurm.conf it takes only the node's Gres, which decides the order and the
counts of the pool. Give it whenever Slurm's jobs will run under stepmgr: in a
pool with another order than Slurm's, they get the wrong GPUs.`,
		Example: "  stepmgr migrate import --node gpu01 /etc/slurm/{slurm,cgroup,gres}.conf >stepmgr.yaml",
		RunE: func(command *cobra.Command, files []string) error {
			if len(files) == 0 {
				return usageError(command, "FILE is missing")
			} else if !command.Flags().Changed("node") {
				host, err := os.Hostname()
				if err != nil {
					return fmt.Errorf("find this host's name: %w; give --node", err)
				}
				node, _, _ = strings.Cut(host, ".")
			} else if node == "" || strings.ContainsAny(node, "[], ") {
				return usageError(command, fmt.Sprintf("--node takes the name of one node, not %q", node))
			}
			imported, err := slurmconf.Import(files, node)
			if err != nil {
				return err
			} else if asJSON {
				return writeJSON(command.OutOrStdout(), imported, true)
			}
			if _, err := io.WriteString(command.OutOrStdout(), imported.YAML); err != nil {
				return err
			}
			fmt.Fprint(command.ErrOrStderr(), importReport(imported))
			return nil
		},
	}
	command.Flags().StringVar(&node, "node", "", "take the lines for the node `NAME` (default: this host's short name)")
	command.Flags().BoolVar(&asJSON, "json", false, "print the configuration and the report as one JSON document")
	return command
}

// importReport formats the report. It ends with what needs attention, since the end stays on
// the screen.
func importReport(imported slurmconf.Result) string {
	var text strings.Builder
	write := func(line string) { fmt.Fprintln(&text, safetext.Line(line)) }
	for _, file := range imported.Files {
		write(fmt.Sprintf("Read %s (%s)", file.Path, file.Kind))
	}
	for _, section := range []struct {
		verdict slurmconf.Verdict
		title   string
	}{
		{slurmconf.WithoutEffect, "Without effect:"},
		{slurmconf.Obsolete, "Obsolete:"},
		{slurmconf.CarriedOver, "Carried over:"},
		{slurmconf.Different, "Different in meaning:"},
	} {
		notes, findings := findingsByNote(imported.Findings, section.verdict)
		if len(notes) > 0 {
			fmt.Fprintf(&text, "\n%s\n", section.title)
		}
		for _, note := range notes {
			for _, line := range findingLines(findings[note]) {
				write("  " + line)
			}
			write("      " + note)
		}
	}
	if len(imported.Warnings) > 0 {
		fmt.Fprint(&text, "\nWarnings:\n")
	}
	for _, warning := range imported.Warnings {
		write(fmt.Sprintf("  %s: %s", warning.Position, warning.Message))
	}
	return text.String()
}

// findingsByNote groups the findings with a verdict by their note, so that each note is
// printed once.
func findingsByNote(all []slurmconf.Finding, verdict slurmconf.Verdict) (notes []string, findings map[string][]slurmconf.Finding) {
	findings = map[string][]slurmconf.Finding{}
	for _, f := range all {
		if f.Verdict != verdict {
			continue
		} else if findings[f.Note] == nil {
			notes = append(notes, f.Note)
		}
		findings[f.Note] = append(findings[f.Note], f)
	}
	return notes, findings
}

// findingLines puts the keys of one line of a file back on one line.
func findingLines(findings []slurmconf.Finding) []string {
	var lines, words []string
	for i, f := range findings {
		if f.Key == "" {
			words = append(words, f.Value)
		} else {
			words = append(words, f.Key+"="+f.Value)
		}
		if f.Line == 0 {
			words = append(words, "(Slurm's default)")
		}
		if i+1 == len(findings) || findings[i+1].Position != f.Position {
			lines, words = append(lines, fmt.Sprintf("%s: %s", f.Position, strings.Join(words, " "))), nil
		}
	}
	return lines
}
