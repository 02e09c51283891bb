package top

import (
	"cmp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

type column int

const (
	columnID column = iota
	columnUser
	columnState
	columnCPU
	columnMemory
	columnPids
	columnTime
	columnGPU
	columnCommand
	columns
)

func (c column) numeric() bool { return c >= columnCPU && c <= columnTime }

// A style is the parameter of an SGR escape sequence.
type style string

const (
	plain   style = ""
	bold    style = "1"
	inverse style = "7"
	red     style = "1;31"
	green   style = "32"
	yellow  style = "1;33"
)

type cell struct {
	text  string
	style style
}

type tableLine [columns]cell

func heading(sorted column) (line tableLine) {
	for c, title := range [columns]string{"ID", "USER", "STATE", "CPU%", "MEMORY", "PIDS", "TIME", "GPU", "COMMAND"} {
		line[c] = cell{title, bold}
	}
	line[sorted].style = inverse
	return line
}

// tabulate draws the tree in ASCII, which every locale has.
func tabulate(jobs []row) (lines []tableLine) {
	for _, job := range jobs {
		lines = append(lines, job.line(""))
		for i, step := range job.steps {
			branch := "|-"
			if i == len(job.steps)-1 {
				branch = "`-"
			}
			lines = append(lines, step.line(branch))
		}
	}
	return lines
}

func (r row) line(branch string) tableLine {
	number := func(n uint64) string { return strconv.FormatUint(n, 10) }
	duration := func(usec uint64) string {
		d := quantity.Duration(&usec)
		if d >= time.Second {
			d = d.Truncate(time.Second)
		}
		return quantity.FormatDuration(d)
	}
	state := cell{string(r.state), yellow}
	switch r.state {
	case api.Running:
		state.style = green
	case api.Stuck:
		state.style = red
	}
	return tableLine{
		{text: branch + r.id}, {text: r.user}, state,
		r.cpu.cell(number), r.memory.cell(quantity.FormatSize), r.pids.cell(number), r.wall.cell(duration),
		{text: cmp.Or(r.gpus, "-")}, {text: r.command},
	}
}

func (g gauge) cell(format func(uint64) string) cell {
	c := cell{text: "-"}
	if g.used != nil {
		c.text = format(*g.used)
	}
	if g.limit != nil {
		c.text += "/" + format(*g.limit)
	}
	if g.nearLimit() {
		c.style = yellow
	}
	return c
}

// widths are those of a table's columns.
type widths [columns]int

// fit only ever widens, so that columns do not jitter as figures change.
func (w *widths) fit(line tableLine) {
	for c := range columnCommand {
		w[c] = max(w[c], utf8.RuneCountInString(line[c].text))
	}
}

func (w *widths) align(line tableLine, withGPUs bool) (cells []cell) {
	for c := range columnCommand {
		if c == columnGPU && !withGPUs {
			continue
		}
		padding := strings.Repeat(" ", w[c]-utf8.RuneCountInString(line[c].text))
		if c.numeric() {
			cells = append(cells, cell{text: padding}, line[c], cell{text: "  "})
		} else {
			cells = append(cells, line[c], cell{text: padding + "  "})
		}
	}
	return append(cells, line[columnCommand])
}
