package top

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

const (
	// frameLines are the summary, the heading and the footer.
	frameLines = 3
	help       = "q quit  sort: c CPU, m memory, p pids, t time, s start, r reverse"
)

// A view is the state of the screen. It does no input or output.
type view struct {
	width, height int
	colour        bool

	// last is the latest good reading, and trouble what has gone wrong since.
	last    reading
	trouble error
	jobs    []row
	order   order
	offset  int
	widths  widths
	// withGPUs stays set once a step has had a GPU, so that the columns do not jump.
	withGPUs bool
}

func (v *view) take(r reading) {
	if v.trouble = r.err; r.err != nil {
		return
	}
	if len(r.records) != len(v.last.records) {
		v.widths = widths{}
	}
	v.jobs, v.last = buildTree(r, v.last), r
	v.withGPUs = v.withGPUs || slices.ContainsFunc(v.jobs, func(job row) bool { return job.gpus != "" })
}

func (v *view) page() int { return max(v.height-frameLines, 1) }

func (v *view) press(k key) {
	sortBy := func(c column) { v.order, v.offset = order{by: c}, 0 }
	switch k {
	case "c":
		sortBy(columnCPU)
	case "m":
		sortBy(columnMemory)
	case "p":
		sortBy(columnPids)
	case "t":
		sortBy(columnTime)
	case "s":
		sortBy(columnID)
	case "r":
		v.order.reversed, v.offset = !v.order.reversed, 0
	case keyUp, "k":
		v.offset--
	case keyDown, "j":
		v.offset++
	case keyPageUp:
		v.offset -= v.page()
	case keyPageDown, " ":
		v.offset += v.page()
	case keyHome, "g":
		v.offset = 0
	case keyEnd, "G":
		v.offset = math.MaxInt32
	}
}

// lines returns the whole screen, and keeps the offset within the table.
func (v *view) lines() []string {
	v.order.sort(v.jobs)
	head, table := heading(v.order.by), tabulate(v.jobs)
	v.widths.fit(head)
	for _, line := range table {
		v.widths.fit(line)
	}
	v.offset = max(min(v.offset, len(table)-v.page()), 0)
	shown := table[v.offset:min(v.offset+v.page(), len(table))]

	lines := make([]string, v.page()+frameLines)
	lines[0], lines[1] = v.render(v.summary()...), v.render(v.widths.align(head, v.withGPUs)...)
	for i, line := range shown {
		lines[2+i] = v.render(v.widths.align(line, v.withGPUs)...)
	}
	footer := help
	if len(shown) < len(table) {
		footer = fmt.Sprintf("%d-%d of %d  %s", v.offset+1, v.offset+len(shown), len(table), help)
	}
	lines[len(lines)-1] = v.render(cell{text: footer})
	return lines[:min(len(lines), v.height)]
}

func (v *view) summary() []cell {
	if v.trouble != nil {
		return []cell{{"Not current, retrying: " + safetext.Line(v.trouble.Error()), red}}
	} else if v.last.at.IsZero() {
		return []cell{{text: "Asking the manager..."}}
	}
	var cpu, memory gauge
	for _, job := range v.jobs {
		cpu.add(job.cpu)
		memory.add(job.memory)
	}
	text := fmt.Sprintf("%s  jobs %d  steps %d", v.last.at.Format(time.TimeOnly), len(v.jobs), len(v.last.records))
	if v.last.queue.Pending > 0 {
		text += fmt.Sprintf("  pending %d", v.last.queue.Pending)
	}
	if cpu.used != nil {
		text += fmt.Sprintf("  CPU %d%%", *cpu.used)
	}
	if memory.used != nil {
		text += "  memory " + quantity.FormatSize(*memory.used)
	}
	cells := []cell{{text: text}}
	for _, r := range v.last.records {
		if r.State == api.Stuck {
			cells = append(cells, cell{safetext.Line(fmt.Sprintf("  stuck: see \"stepmgr why %s\"", r.ID)), red})
			break
		}
	}
	return append(cells, queueNotices(v.last.queue)...)
}

// queueNotices come last in the summary, since their words can be of any length.
func queueNotices(queue api.Queue) (cells []cell) {
	if pause := queue.Paused; pause != nil && pause.Reason == "" {
		cells = append(cells, cell{"  queue paused", yellow})
	} else if pause != nil {
		cells = append(cells, cell{"  queue paused: " + safetext.Line(pause.Reason), yellow})
	}
	if queue.Problem != "" {
		cells = append(cells, cell{"  queue: " + safetext.Line(queue.Problem), red})
	}
	return cells
}

// render cuts a line to the screen's width.
func (v *view) render(cells ...cell) string {
	var line strings.Builder
	room := v.width
	for _, c := range cells {
		text := []rune(c.text)
		text = text[:min(len(text), room)]
		room -= len(text)
		if c.style == plain || len(text) == 0 || (!v.colour && c.style != inverse) {
			line.WriteString(string(text))
		} else {
			line.WriteString("\x1b[" + string(c.style) + "m" + string(text) + "\x1b[0m")
		}
	}
	return line.String()
}
