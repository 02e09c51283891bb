package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A Listing is what "stepmgr list" shows.
type Listing struct {
	Records []api.Record
	Legend  bool
	// Expand leaves the jobs of an array on lines of their own.
	Expand bool
	// Queues are named in the footer if they are paused or have a problem.
	Queues []Queue
}

// List prints steps as a table. MEMORY is the current use, or the peak once ended.
// NAME, GPU and REASON are there only if a listed step has one.
func (s *Screen) List(l Listing) error {
	shown, hint := l.Records, ""
	if !l.Expand {
		shown = foldArrays(l.Records)
	}
	if !slices.ContainsFunc(l.Records, func(r api.Record) bool { return r.State.Final() }) {
		hint = "Pass --all to see finished steps too."
	}
	if len(shown) < len(l.Records) {
		hint = "Pass --expand to see the jobs of each array."
	}
	text := s.steps(shown, l.Legend && len(shown) > 0, "")
	if l.Legend {
		text += footer(l.Records, hint) + s.queueNotes(l.Queues)
	}
	return s.print(text)
}

// A field is a column of a table of records.
type field struct {
	column
	cell func(*api.Record) cell
	// optional leaves the column out if it is blank in every row.
	optional bool
}

func textField(title string, text func(*api.Record) string) field {
	return field{column: column{title: title}, cell: func(r *api.Record) cell { return cell{text: cmp.Or(text(r), blank)} }}
}

func numberField(title string, text func(*api.Record) string) field {
	f := textField(title, text)
	f.numeric = true
	return f
}

func optionalField(title string, text func(*api.Record) string) field {
	f := textField(title, text)
	f.optional = true
	return f
}

// recordTable formats a table with the given columns in the middle, between those that every
// table has.
func (s *Screen) recordTable(records []api.Record, header bool, indent string, middle ...field) string {
	fields := slices.Concat([]field{
		textField("ID", idOf),
		textField("USER", func(r *api.Record) string { return s.User(r.UID) }),
		{column: column{title: "STATE"}, cell: stateOf},
	}, middle, []field{optionalField("NAME", s.nameOf), textField("COMMAND", func(r *api.Record) string { return commandOf(*r) })})
	var columns []column
	rows, cells := make([][]cell, len(records)), make([]cell, len(records))
	for i := range rows {
		rows[i] = make([]cell, 0, len(fields))
	}
	for _, f := range fields {
		for i := range records {
			cells[i] = f.cell(&records[i])
		}
		if f.optional && !slices.ContainsFunc(cells, func(c cell) bool { return c.text != blank }) {
			continue
		}
		columns = append(columns, f.column)
		for i := range rows {
			rows[i] = append(rows[i], cells[i])
		}
	}
	return s.table(columns, rows, header, indent)
}

func (s *Screen) steps(records []api.Record, header bool, indent string) string {
	return s.recordTable(records, header, indent,
		numberField("TIME", func(r *api.Record) string { return against(duration, r.Usage.WallUSec, r.Limits.TimeUSec) }),
		numberField("CPU", func(r *api.Record) string { return duration(r.Usage.CPUUSec) }),
		numberField("MEMORY", func(r *api.Record) string {
			return against(size, cmp.Or(r.Usage.MemoryBytes, r.Usage.MemoryPeakBytes), r.Limits.MemoryBytes)
		}),
		optionalField("GPU", func(r *api.Record) string { return gres.ListGPUs(r.Gres) }),
		optionalField("REASON", func(r *api.Record) string { return explain.Reason(*r) }))
}

func idOf(r *api.Record) string {
	if explain.IsSeveralJobs(*r) {
		return explain.JobsOf(r.Array.ID, r.Array.Indices)
	}
	return r.ID
}

func stateOf(r *api.Record) cell {
	if r.WholeArray() {
		return cell{explain.Counts(r.Array.States), stateStyle(r.State)}
	}
	return cell{string(r.State), stateStyle(r.State)}
}

// nameWidth keeps one long name from pushing every command off a terminal.
const nameWidth = 24

func (s *Screen) nameOf(r *api.Record) string {
	name := []rune(safetext.Line(r.Name))
	if s.Width > 0 && len(name) > nameWidth {
		name = append(name[:nameWidth-1], '…')
	}
	return string(name)
}

func footer(records []api.Record, hint string) string {
	steps, pending := 0, 0
	for _, r := range slices.Backward(records) {
		if r.State == api.Pending {
			pending += explain.JobCount(r)
			continue
		} else if steps += explain.JobCount(r); r.State == api.Stuck {
			hint = fmt.Sprintf("%s is stuck; see \"stepmgr why %s\".", r.ID, r.ID)
		}
	}
	text := quantity.FormatCount(steps, "step")
	if pending > 0 {
		text += " and " + quantity.FormatCount(pending, "pending job")
	}
	text = strings.TrimSpace(text + " listed. " + hint)
	if len(records) > 0 {
		text = "\n" + text
	}
	return text + "\n"
}

// History prints finished steps as a table. ATTEMPT is there only if a listed job has run again.
func (s *Screen) History(records []api.Record, legend bool) error {
	anyAgain := slices.ContainsFunc(records, func(r api.Record) bool { return r.Attempt > 1 })
	text := s.recordTable(records, legend && len(records) > 0, "",
		numberField("EXIT", func(r *api.Record) string { return strconv.Itoa(r.ExitStatus()) }),
		textField("ENDED", func(r *api.Record) string { return r.Ended.Local().Format(time.DateTime) }),
		numberField("TIME", func(r *api.Record) string { return duration(r.Usage.WallUSec) }),
		numberField("CPU", func(r *api.Record) string { return duration(r.Usage.CPUUSec) }),
		numberField("PEAK", func(r *api.Record) string { return against(size, r.Usage.MemoryPeakBytes, r.Limits.MemoryBytes) }),
		optionalField("ATTEMPT", func(r *api.Record) string {
			if !anyAgain {
				return ""
			}
			return positive(r.Attempt)
		}))
	if legend {
		text += footer(records, "")
	}
	return s.print(text)
}

// positive formats a number that counts from 1. It returns "" for 0, which means that the
// number is not set.
func positive(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// Event prints one event as a line.
func (s *Screen) Event(event api.Event) error {
	r := event.Record
	detail := s.paint(stateStyle(r.State), string(r.State))
	switch event.Type {
	case api.EventOutOfMemory:
		detail = explain.OOM(r)
	case api.EventMemoryPressure:
		detail = explain.Pressure(r)
	case api.EventStepStuck:
		detail = explain.Stuck(r)
	case api.EventStepFinished:
		detail = s.paint(stateStyle(r.State), explain.Outcome(r))
	case api.EventJobQueued, api.EventJobChanged, api.EventJobFinished:
		// A job that has not run has no step events, so give the details here.
		if r.State == api.Pending || r.NeverRan() {
			detail = s.paint(stateStyle(r.State), explain.Outcome(r))
		}
		if explain.IsSeveralJobs(r) {
			event.ID = idOf(&r)
		}
	}
	return s.print(fmt.Sprintf("%s  %-14s  %s  %s\n", event.Time.Local().Format(time.DateTime), event.Type, event.ID, detail))
}
