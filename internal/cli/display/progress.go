package display

import (
	"fmt"
	"maps"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// eraseLine goes to the start of the line, and clears it.
const eraseLine = "\r\x1b[K"

// A Progress is a line on a terminal that counts how many of several jobs have ended. It shows
// nothing for a single job, or if the output is not a terminal. It is not safe for concurrent
// use.
type Progress struct {
	// terminal is nil if nothing is shown.
	terminal *os.File
	// each has the number of jobs in each state, for every record. sum has the totals.
	each  []map[api.State]int
	sum   map[api.State]int
	drawn bool
}

// NewProgress begins with the present records of jobs, steps and arrays.
func NewProgress(out *os.File, records []api.Record) *Progress {
	p := &Progress{each: make([]map[api.State]int, len(records)), sum: map[api.State]int{}}
	several := len(records) > 1 || (len(records) == 1 && records[0].WholeArray())
	if several && term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb" {
		p.terminal = out
	}
	for i, r := range records {
		p.count(i, r)
	}
	p.draw()
	return p
}

// Update replaces record i by a newer version. It erases the progress line while it calls tell,
// so that tell may write lines of its own.
func (p *Progress) Update(i int, r api.Record, tell func()) {
	p.erase()
	tell()
	p.count(i, r)
	p.draw()
}

// Close removes the line.
func (p *Progress) Close() { p.erase() }

func (p *Progress) count(i int, r api.Record) {
	for state, n := range p.each[i] {
		p.sum[state] -= n
	}
	if p.each[i] = map[api.State]int{r.State: 1}; r.WholeArray() {
		p.each[i] = r.Array.States
	}
	for state, n := range p.each[i] {
		p.sum[state] += n
	}
}

// line returns the text to show. It counts running and pending jobs only for a single array,
// since the start of other jobs is not reported.
func (p *Progress) line() string {
	ended, all := 0, 0
	for state, n := range p.sum {
		if all += n; state.Final() {
			ended += n
		}
	}
	shown := maps.Clone(p.sum)
	maps.DeleteFunc(shown, func(state api.State, _ int) bool { return len(p.each) > 1 && !state.Final() })
	line := fmt.Sprintf("%d of %d ended", ended, all)
	if counts := explain.Counts(shown); counts != "" {
		line += " (" + counts + ")"
	}
	return line
}

func (p *Progress) draw() {
	if p.terminal == nil {
		return
	}
	fd := int(p.terminal.Fd())
	// A process in the background must not draw, since it would overwrite the shell's prompt.
	if group, err := unix.IoctlGetUint32(fd, unix.TIOCGPGRP); err == nil && int(group) != unix.Getpgrp() {
		return
	}
	line := p.line()
	// A line that wraps cannot be erased.
	if width, _, err := term.GetSize(fd); err == nil && width > 1 && len(line) >= width {
		line = line[:width-1]
	}
	fmt.Fprint(p.terminal, line)
	p.drawn = true
}

func (p *Progress) erase() {
	if p.drawn {
		fmt.Fprint(p.terminal, eraseLine)
		p.drawn = false
	}
}
