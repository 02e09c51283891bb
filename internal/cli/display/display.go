// Package display lays records out for people, in the manner of systemctl, and as CSV.
package display

import (
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// blank stands for a value that is not known or does not apply.
const blank = "-"

// A style is the parameter of an SGR escape sequence.
type style string

const (
	plain     style = ""
	bold      style = "1"
	underline style = "4"
	red       style = "1;31"
	green     style = "32"
	yellow    style = "1;33"
)

// A Screen is where output goes.
type Screen struct {
	Out    io.Writer
	Colour bool
	// Width is the width at which a table's last column is cut off. If it is 0, nothing is cut.
	Width int

	names map[uint32]string
}

// For returns a Screen that uses colour, and cuts long lines, only on a terminal.
func For(out *os.File) *Screen {
	screen := &Screen{Out: out}
	if term.IsTerminal(int(out.Fd())) {
		screen.Colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		screen.Width, _, _ = term.GetSize(int(out.Fd()))
	}
	return screen
}

func (s *Screen) paint(how style, text string) string {
	if !s.Colour || how == plain || text == "" {
		return text
	}
	return "\x1b[" + string(how) + "m" + text + "\x1b[0m"
}

func stateStyle(state api.State) style {
	switch state {
	case api.Running:
		return green
	case api.Suspended, api.Completing, api.Cancelled:
		return yellow
	case api.Completed, api.Pending:
		return plain
	}
	return red
}

// User returns a user's name, or the uid if the name service does not give a name within two
// seconds.
func (s *Screen) User(uid uint32) string {
	if name, known := s.names[uid]; known {
		return name
	}
	if s.names == nil {
		s.names = map[uint32]string{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	s.names[uid] = strconv.FormatUint(uint64(uid), 10)
	if account, err := users.LookupUID(ctx, uid); err == nil {
		s.names[uid] = safetext.Line(account.Name)
	}
	return s.names[uid]
}

// A cell is one field of a table. Its text must be safe to print.
type cell struct {
	text  string
	style style
}

// A column is aligned to the left unless it holds numbers.
type column struct {
	title   string
	numeric bool
}

// table aligns rows. It does not use text/tabwriter, which counts escape sequences as text.
func (s *Screen) table(columns []column, rows [][]cell, header bool, indent string) string {
	if header {
		titles := make([]cell, len(columns))
		for i, c := range columns {
			titles[i] = cell{c.title, underline}
		}
		rows = append([][]cell{titles}, rows...)
	}
	widths := make([]int, len(columns))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(c.text))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		out.WriteString(indent)
		used := len(indent)
		for i, c := range row[:len(row)-1] {
			padding := strings.Repeat(" ", widths[i]-utf8.RuneCountInString(c.text))
			if columns[i].numeric {
				out.WriteString(padding)
				padding = ""
			}
			out.WriteString(s.paint(c.style, c.text))
			out.WriteString(padding)
			out.WriteString("  ")
			used += widths[i] + 2
		}
		last := row[len(row)-1]
		if text, room := []rune(last.text), max(s.Width-used, 12); s.Width > 0 && len(text) > room {
			last.text = string(text[:room-1]) + "…"
		}
		out.WriteString(s.paint(last.style, last.text) + "\n")
	}
	return out.String()
}

func (s *Screen) print(text string) error {
	_, err := io.WriteString(s.Out, text)
	return err
}

func size(bytes *uint64) string {
	if bytes == nil {
		return blank
	}
	return quantity.FormatSize(*bytes)
}

func duration(usec *uint64) string {
	if usec == nil {
		return blank
	}
	return quantity.FormatDuration(quantity.Duration(usec))
}

// against formats a value as "value/limit", or as the value alone if there is no limit.
func against(format func(*uint64) string, value, limit *uint64) string {
	if limit == nil {
		return format(value)
	}
	return format(value) + "/" + format(limit)
}

func commandOf(r api.Record) string {
	if len(r.Command) == 0 {
		return blank
	}
	return safetext.Command(r.Command)
}
