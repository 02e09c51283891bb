// Package getopt parses a command line as getopt_long(3) does. Callers of Slurm's commands
// rely on abbreviated long options, on bundled short options, and on options after
// operands.
package getopt

import (
	"fmt"
	"slices"
	"strings"
)

// An Option is one option that was given on a command line.
type Option struct {
	// Name is the option's full long name, even if it was abbreviated or given as a letter.
	Name  string
	Value string
}

// An Unreadable error reports an option or a value that cannot be parsed. Slurm's sbatch
// and srun exit with 255 for such errors, and with 1 for all others.
type Unreadable struct{ Err error }

func (u Unreadable) Error() string { return u.Err.Error() }
func (u Unreadable) Unwrap() error { return u.Err }

type spec struct {
	long, short string
	// If takesValue is set without needsValue, the value is optional, and must be attached
	// to the option.
	takesValue, needsValue bool
}

// A Table lists the options of a command.
type Table []spec

// Of makes a table from words such as "wait", "wait,W", "time,t=" for an option that
// needs a value, and "nice?" for one that may have a value.
func Of(words ...string) (table Table) {
	for word := range strings.FieldsSeq(strings.Join(words, " ")) {
		names := strings.TrimRight(word, "=?")
		long, short, _ := strings.Cut(names, ",")
		table = append(table, spec{long, short, names != word, strings.HasSuffix(word, "=")})
	}
	return table
}

// Has reports whether the table has an option of that long name.
func (t Table) Has(name string) bool {
	return slices.ContainsFunc(t, func(s spec) bool { return s.long == name })
}

// Names lists the long names.
func (t Table) Names() (names []string) {
	for _, s := range t {
		names = append(names, s.long)
	}
	return names
}

// Parse takes options and operands in any order, up to "--".
func (t Table) Parse(args []string) (options []Option, operands []string, err error) {
	return t.parse(args, false)
}

// ParseUntilOperand stops at the first operand. That operand and all that follows it are a
// command, and are returned unchanged.
func (t Table) ParseUntilOperand(args []string) (options []Option, operands []string, err error) {
	return t.parse(args, true)
}

func (t Table) parse(args []string, stopAtOperand bool) (options []Option, operands []string, err error) {
	p := parser{table: t, rest: args}
	for len(p.rest) > 0 && err == nil {
		arg := p.rest[0]
		isOperand := len(arg) < 2 || arg[0] != '-'
		if isOperand && stopAtOperand {
			return p.options, p.rest, nil
		}
		switch p.rest = p.rest[1:]; {
		case isOperand:
			operands = append(operands, arg)
		case arg == "--":
			return p.options, append(operands, p.rest...), nil
		case arg[1] == '-':
			err = p.readLong(arg[2:])
		default:
			err = p.readBundle(arg[1:])
		}
	}
	if err != nil {
		return nil, nil, Unreadable{err}
	}
	return p.options, operands, nil
}

type parser struct {
	table   Table
	rest    []string
	options []Option
}

func (p *parser) readLong(text string) error {
	name, value, attached := strings.Cut(text, "=")
	s, err := p.table.complete(name)
	if err != nil {
		return err
	} else if attached && !s.takesValue {
		return fmt.Errorf("--%s takes no value; write it alone", s.long)
	}
	return p.add(s, value, attached)
}

// complete finds the option whose name equals prefix, or else the only one whose name begins with it.
func (t Table) complete(prefix string) (spec, error) {
	var matches Table
	for _, s := range t {
		if s.long == prefix {
			return s, nil
		} else if strings.HasPrefix(s.long, prefix) {
			matches = append(matches, s)
		}
	}
	if len(matches) == 0 || prefix == "" {
		return spec{}, fmt.Errorf("unrecognized option %.80q; see --help", "--"+prefix)
	} else if len(matches) > 1 {
		return spec{}, fmt.Errorf("--%s is ambiguous; write one of --%s", prefix, strings.Join(matches.Names(), ", --"))
	}
	return matches[0], nil
}

func (p *parser) readBundle(letters string) error {
	for at, letter := range letters {
		i := slices.IndexFunc(p.table, func(s spec) bool { return s.short == string(letter) })
		if i < 0 {
			return fmt.Errorf("unrecognized option %q; see --help", "-"+string(letter))
		} else if s := p.table[i]; s.takesValue {
			return p.add(s, letters[at+1:], at+1 < len(letters))
		}
		p.options = append(p.options, Option{Name: p.table[i].long})
	}
	return nil
}

func (p *parser) add(s spec, value string, attached bool) error {
	if s.needsValue && !attached {
		if len(p.rest) == 0 {
			return fmt.Errorf("--%s needs a value; write one after it", s.long)
		}
		value, p.rest = p.rest[0], p.rest[1:]
	}
	p.options = append(p.options, Option{s.long, value})
	return nil
}
