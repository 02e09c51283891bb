package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func pageName(command *cobra.Command) string {
	return strings.ReplaceAll(command.CommandPath(), " ", "-")
}

// commandPages returns a page for the command and for each one below it.
func commandPages(command *cobra.Command) []*page {
	p := &page{name: pageName(command), section: 1, summary: command.Short}
	p.heading("SYNOPSIS")
	if command.HasAvailableSubCommands() {
		// A command with subcommands can also run by itself only if its Use has "[flags]",
		// as in "queue [flags]".
		if strings.Contains(command.Use, "[flags]") {
			p.prose(command.UseLine())
		}
		p.prose(command.CommandPath() + " COMMAND")
	} else {
		p.prose(command.UseLine())
	}
	p.heading("DESCRIPTION")
	p.prose(cmp.Or(command.Long, command.Short+"."))

	pages := []*page{p}
	if command.HasAvailableSubCommands() {
		p.heading("COMMANDS")
	}
	for _, below := range command.Commands() {
		if below.IsAvailableCommand() {
			p.item(below.Name(), "", below.Short+". See "+pageName(below)+"(1).")
			pages = append(pages, commandPages(below)...)
		}
	}

	p.heading("OPTIONS")
	command.InitDefaultHelpFlag()
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		term := "--" + flag.Name
		if flag.Shorthand != "" {
			term = "-" + flag.Shorthand + ", " + term
		}
		argument, usage := pflag.UnquoteUsage(flag)
		p.item(term, argument, usage)
	})
	if command.HasExample() {
		p.heading("EXAMPLES")
		p.verbatim(command.Example)
	}
	p.heading("SEE ALSO")
	if command.HasParent() {
		p.prose(pageName(command.Parent()) + "(1)")
	} else {
		p.prose("stepmgr.yaml(5), and the manual in share/doc/stepmgr under the installation's prefix.")
	}
	return pages
}
