// Gendoc writes the man pages and shell completions.
//
// Usage:
//
//	gendoc [-version VERSION] STEPMGR.YAML DIRECTORY
package main

import (
	"errors"
	"flag"
	"log"
	"os"
	"path/filepath"

	"github.com/stepmgr/stepmgr/internal/cli/commands"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("gendoc: ")
	version := flag.String("version", "devel", "the `version` for the pages' footers")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: gendoc [-version VERSION] STEPMGR.YAML DIRECTORY")
	}
	if err := generate(flag.Arg(0), flag.Arg(1), *version); err != nil {
		log.Fatal(err)
	}
}

func generate(samplePath, dir, version string) error {
	sample, err := os.ReadFile(samplePath)
	if err != nil {
		return err
	}
	root := commands.Root()
	root.InitDefaultVersionFlag()
	// Leave out the page for "completion". Its help comes from cobra, is in Markdown, and
	// is partly about macOS.
	completion, _, err := root.Find([]string{"completion"})
	if err != nil {
		return err
	}
	completion.Hidden = true
	for _, p := range append(commandPages(root), configPage(parseSample(string(sample)))) {
		if err := os.WriteFile(filepath.Join(dir, p.file()), []byte(p.render(version)), 0o644); err != nil {
			return err
		}
	}
	return errors.Join(
		root.GenBashCompletionFileV2(filepath.Join(dir, "completion.bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "completion.zsh")),
		root.GenFishCompletionFile(filepath.Join(dir, "completion.fish"), true),
	)
}
