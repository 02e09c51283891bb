// Package table reads the formats of squeue, sinfo and sacct, and prints their tables.
package table

import (
	"bufio"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

// A Field is one value that a table can show for each row.
type Field[Row any] struct {
	// A format selects the field by Letter after a %, or by Name in a list of names.
	// Either may be unset.
	Letter byte
	Name   string
	Title  string
	// Width is sacct's default width. It is negative for a field that is aligned to the left.
	Width int
	// Uncut says that sacct does not cut the text unless a width is asked for.
	Uncut bool
	Value func(Row) string
}

type column[Row any] struct {
	Field[Row]
	// width is 0 for a column that is as wide as its text.
	width           int
	right, neverCut bool
	after           string
}

// A Table is a parsed format.
type Table[Row any] struct {
	before  string
	columns []column[Row]
	// cutMark is put at the end of a text that was cut short. ruled puts dashes under the titles.
	cutMark string
	ruled   bool
	// delimiters escapes the delimiters in a value, which would otherwise look like two fields.
	delimiters *strings.Replacer
}

// Parsable drops all padding, and puts a delimiter between the fields. If atEnd is true,
// the delimiter also follows the last field.
func (t *Table[Row]) Parsable(delimiter string, atEnd bool) {
	for i := range t.columns {
		t.columns[i].width, t.columns[i].after = 0, delimiter
	}
	if t.ruled = false; !atEnd {
		t.columns[len(t.columns)-1].after = ""
	}
	t.guardDelimiters(delimiter)
}

// guardDelimiters arranges for "|" and ";" to be escaped in values, if the format uses
// them as delimiters. Other delimiters are not escaped, because they are common in names,
// ids, times and sentences.
func (t *Table[Row]) guardDelimiters(delimiters string) {
	var pairs []string
	for _, mark := range "|;" {
		if strings.ContainsRune(delimiters, mark) {
			pairs = append(pairs, string(mark), fmt.Sprintf(`\x%02x`, mark))
		}
	}
	t.delimiters = strings.NewReplacer(pairs...)
}

// widen makes room for the text that is not cut, so that the columns after it stay aligned.
func (t *Table[Row]) widen(rows iter.Seq[Row]) {
	for i := range len(t.columns) - 1 {
		if c := &t.columns[i]; c.neverCut && c.width > 0 {
			for row := range rows {
				c.width = max(c.width, utf8.RuneCountInString(c.Value(row)))
			}
		}
	}
}

// Write prints the rows, after a header if titles is true. It may iterate over the rows
// more than once.
func (t *Table[Row]) Write(out io.Writer, titles bool, rows iter.Seq[Row]) error {
	t.widen(rows)
	buffer := bufio.NewWriter(out)
	line := func(cutMark string, text func(*column[Row]) string) error {
		fmt.Fprint(buffer, t.before)
		for i := range t.columns {
			c := &t.columns[i]
			fmt.Fprint(buffer, c.fit(text(c), cutMark), c.after)
		}
		return buffer.WriteByte('\n') // A bufio.Writer keeps its first error.
	}
	if titles {
		_ = line("", func(c *column[Row]) string { return c.Title })
	}
	if titles && t.ruled {
		_ = line("", func(c *column[Row]) string { return strings.Repeat("-", c.width) })
	}
	for row := range rows {
		if err := line(t.cutMark, func(c *column[Row]) string { return t.delimiters.Replace(safetext.Line(c.Value(row))) }); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

func (c *column[Row]) fit(text, cutMark string) string {
	switch room := c.width - utf8.RuneCountInString(text); {
	case c.width == 0 || (room < 0 && c.neverCut):
		return text
	case room < 0:
		return string([]rune(text)[:c.width-len(cutMark)]) + cutMark
	case c.right:
		return strings.Repeat(" ", room) + text
	default:
		return text + strings.Repeat(" ", room)
	}
}
