package table

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// These limit the size of one line of a table.
const (
	MaxWidth   = 10_000
	MaxColumns = 1000
)

// Fields lists the fields that one command can show.
type Fields[Row any] []Field[Row]

// ByLetter finds the field for which a letter stands.
func (f Fields[Row]) ByLetter(letter byte) (Field[Row], error) {
	var known []string
	for _, field := range f {
		if field.Letter == 0 {
			continue
		} else if field.Letter == letter {
			return field, nil
		}
		known = append(known, "%"+string(field.Letter))
	}
	return Field[Row]{}, fmt.Errorf("stepmgr has no field %q; choose from %s", []byte{'%', letter}, strings.Join(known, " "))
}

// ByName finds a field by its name, ignoring case. If none has that name, it returns the
// first field whose name begins with it.
func (f Fields[Row]) ByName(name string) (Field[Row], error) {
	at := slices.IndexFunc(f, func(field Field[Row]) bool { return strings.EqualFold(field.Name, name) })
	if at < 0 {
		at = slices.IndexFunc(f, func(field Field[Row]) bool {
			return strings.HasPrefix(strings.ToLower(field.Name), strings.ToLower(name))
		})
	}
	// In Slurm, "all" means every field, so it must not match as a prefix of AllocCPUS.
	if at < 0 || name == "" || strings.EqualFold(name, "all") {
		return Field[Row]{}, fmt.Errorf("stepmgr has no field %.80q; choose from %s", name, strings.Join(f.Names(), " "))
	}
	return f[at], nil
}

// Names lists the names of the fields.
func (f Fields[Row]) Names() (names []string) {
	for _, field := range f {
		if field.Name != "" {
			names = append(names, field.Name)
		}
	}
	return names
}

// ParseLetters reads the --format of squeue and sinfo, in which a field is %[.][WIDTH]LETTER.
// The dot aligns it to the right.
func (f Fields[Row]) ParseLetters(format string) (*Table[Row], error) {
	t := new(Table[Row])
	literal, delimiters := &t.before, ""
	for rest, found := format, true; found; {
		var text string
		text, rest, found = strings.Cut(rest, "%")
		if *literal, delimiters = *literal+text, delimiters+text; !found {
			break
		} else if after, doubled := strings.CutPrefix(rest, "%"); doubled {
			*literal, rest = *literal+"%", after
			continue
		}
		var c column[Row]
		var err error
		if rest, err = c.readSize(rest); err != nil {
			return nil, err
		} else if rest == "" {
			return nil, errors.New("the format ends in a % without its letter; write a field as in %i or %.10j")
		} else if strings.HasPrefix(rest, "all") {
			return nil, errors.New("stepmgr has no field %all; name the fields that you need")
		} else if c.Field, err = f.ByLetter(rest[0]); err != nil {
			return nil, err
		} else if err := t.add(c); err != nil {
			return nil, err
		}
		literal, rest = &t.columns[len(t.columns)-1].after, rest[1:]
	}
	t.guardDelimiters(delimiters)
	return t, nil
}

// ParseNames reads the --Format of squeue and sinfo, a list of NAME[:[.][WIDTH][SUFFIX]].
func (f Fields[Row]) ParseNames(format string) (*Table[Row], error) {
	const defaultWidth = 20
	t := new(Table[Row])
	for item := range strings.SplitSeq(format, ",") {
		name, size, sized := strings.Cut(item, ":")
		c := column[Row]{width: defaultWidth}
		var err error
		if c.Field, err = f.ByName(strings.TrimSpace(name)); err == nil && sized {
			c.after, err = c.readSize(size)
		}
		if err != nil {
			return nil, err
		} else if err := t.add(c); err != nil {
			return nil, err
		}
	}
	t.guardDelimiters(format)
	return t, nil
}

// ParseAccounting reads the --format of sacct, a list of NAME[%[-]WIDTH].
func (f Fields[Row]) ParseAccounting(format string) (*Table[Row], error) {
	t := &Table[Row]{cutMark: "+", ruled: true}
	for _, item := range strings.FieldsFunc(format, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, size, sized := strings.Cut(item, "%")
		field, err := f.ByName(name)
		width := field.Width
		if err == nil && sized {
			digits, left := strings.CutPrefix(size, "-")
			if width, err = parseWidth(digits); left {
				width = -width
			}
		}
		if err != nil {
			return nil, err
		} else if err := t.add(column[Row]{Field: field, width: max(width, -width), right: width > 0, neverCut: field.Uncut && !sized, after: " "}); err != nil {
			return nil, err
		}
	}
	if len(t.columns) == 0 {
		return nil, errors.New("the format names no field; write one such as JobID,State%20")
	}
	t.guardDelimiters("")
	return t, nil
}

func (t *Table[Row]) add(c column[Row]) error {
	if t.columns = append(t.columns, c); len(t.columns) > MaxColumns {
		return fmt.Errorf("a format may have at most %d fields; name fewer", MaxColumns)
	}
	return nil
}

// readSize reads [.][WIDTH], and returns what follows.
func (c *column[Row]) readSize(text string) (rest string, err error) {
	text, c.right = strings.CutPrefix(text, ".")
	rest = strings.TrimLeft(text, "0123456789")
	c.width, err = parseWidth(text[:len(text)-len(rest)])
	return rest, err
}

func parseWidth(digits string) (int, error) {
	width, err := strconv.ParseUint("0"+digits, 10, 32)
	if err != nil || width > MaxWidth {
		return 0, fmt.Errorf("%.80q is not a width; write a number up to %d", digits, MaxWidth)
	}
	return int(width), nil
}
