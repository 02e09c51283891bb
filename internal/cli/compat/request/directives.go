package request

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
)

// MaxScriptBytes leaves room for an environment within api.MaxCommandBytes.
const MaxScriptBytes = 1 << 20

// CheckScript refuses what Slurm would refuse to run.
func CheckScript(script string) error {
	switch {
	case len(script) > MaxScriptBytes:
		return errors.New("the script is larger than 1 MiB; put its data in a file of its own")
	case strings.TrimSpace(script) == "":
		return errors.New("the script is empty; name a file, or give a command with --wrap")
	case strings.HasPrefix(script, "\xff\xfe"), strings.HasPrefix(script, "\xfe\xff"):
		return errors.New("the script is saved as UTF-16; save it as UTF-8 without a byte order mark")
	case strings.HasPrefix(script, "\uFEFF"):
		return errors.New("the script begins with a byte order mark (BOM), and not with #!; save it as UTF-8 without one")
	case strings.ContainsRune(script, 0):
		return errors.New("the script holds a NUL byte, so it is not text; to run a program, use --wrap")
	case !strings.HasPrefix(script, "#!"):
		return errors.New("this does not look like a batch script; make its first line #! and the path of an interpreter, as in #!/bin/sh")
	}
	if first, _, _ := strings.Cut(script, "\n"); strings.Contains(script, "\r\n") || strings.Contains(first, "\r") {
		return errors.New(`the script has DOS or Mac line breaks (\r) in place of Unix ones (\n); convert it, as dos2unix does`)
	}
	return nil
}

// Directives are the options in the comments at the top of a script.
type Directives struct {
	Options []getopt.Option
	// Foreign is "#PBS" or "#BSUB" if the script has directives for one of those
	// schedulers. Slurm would read those too.
	Foreign string
}

// ReadDirectives reads the #SBATCH lines up to the first line that is neither blank nor a comment.
func ReadDirectives(script string) (d Directives, err error) {
	table, number := SbatchOptions(), 0
	for line := range strings.Lines(script) {
		number++
		if text := strings.TrimSpace(line); text != "" && text[0] != '#' {
			break
		}
		for _, mark := range []string{"#PBS", "#BSUB"} {
			if strings.HasPrefix(line, mark) {
				d.Foreign = mark
			}
		}
		if text, isDirective := strings.CutPrefix(line, "#SBATCH"); isDirective {
			options, err := parseDirective(table, text)
			if err != nil {
				return Directives{}, fmt.Errorf("line %d of the script: %w", number, err)
			}
			d.Options = append(d.Options, options...)
		}
	}
	return d, nil
}

func parseDirective(table getopt.Table, text string) ([]getopt.Option, error) {
	words, err := splitWords(text)
	if err != nil {
		return nil, err
	}
	options, operands, err := table.Parse(words)
	if err == nil && len(operands) > 0 {
		err = getopt.Unreadable{Err: fmt.Errorf("%.80q is not an option; write --name=value with plain hyphens and no spaces, and put a value that has spaces in quotes", operands[0])}
	}
	for _, option := range options {
		if err == nil && (option.Name == "wrap" || option.Name == "help" || option.Name == "usage" || option.Name == "version") {
			err = fmt.Errorf("--%s has no place in a script; give it on the command line", option.Name)
		}
	}
	return options, err
}

// splitWords splits a directive into words. It handles quotes, backslashes and comments,
// but expands nothing.
func splitWords(text string) (words []string, err error) {
	var word []byte
	var quote byte
	inWord, escaped := false, false
	for _, c := range []byte(strings.TrimSuffix(text, "\n")) {
		switch blank := c < unicode.MaxASCII && unicode.IsSpace(rune(c)); {
		case escaped:
			word, escaped = append(word, c), false
		case c == '\\':
			inWord, escaped = true, true
		case c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			inWord, quote = true, c
		case !blank && c != '#':
			inWord, word = true, append(word, c)
		default:
			if inWord {
				words, word, inWord = append(words, string(word)), nil, false
			}
			if c == '#' {
				return words, nil
			}
		}
	}
	if quote != 0 {
		return nil, fmt.Errorf("the quote %c is not closed; close it on the same line", quote)
	} else if escaped {
		return nil, errors.New("a backslash does not continue a directive; begin the next line with #SBATCH")
	} else if inWord {
		words = append(words, string(word))
	}
	return words, nil
}
