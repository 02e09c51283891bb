package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// List prints steps as a table. MEMORY is the current use, or the peak once ended.
// GPU is there only if a listed step has one.
func (s *Screen) List(records []api.Record, legend bool) error {
	text := s.steps(records, legend && len(records) > 0, "")
	if legend {
		text += footer(records, "Pass --all to see finished steps too.")
	}
	return s.print(text)
}

func (s *Screen) steps(records []api.Record, header bool, indent string) string {
	columns := []column{{title: "ID"}, {title: "USER"}, {title: "STATE"}, {"TIME", true}, {"CPU", true}, {"MEMORY", true}}
	withGPUs := slices.ContainsFunc(records, func(r api.Record) bool { return slices.ContainsFunc(r.Gres, gres.IsGPU) })
	if withGPUs {
		columns = append(columns, column{title: "GPU"})
	}
	var rows [][]cell
	for _, r := range records {
		row := []cell{
			{text: r.ID},
			{text: s.User(r.UID)},
			{string(r.State), stateStyle(r.State)},
			{text: against(duration, r.Usage.WallUSec, r.Limits.TimeUSec)},
			{text: duration(r.Usage.CPUUSec)},
			{text: against(size, cmp.Or(r.Usage.MemoryBytes, r.Usage.MemoryPeakBytes), r.Limits.MemoryBytes)},
		}
		if withGPUs {
			row = append(row, cell{text: cmp.Or(gres.ListGPUs(r.Gres), blank)})
		}
		rows = append(rows, append(row, cell{text: commandOf(r)}))
	}
	return s.table(append(columns, column{title: "COMMAND"}), rows, header, indent)
}

func footer(records []api.Record, ifAllLive string) string {
	text := quantity.FormatCount(len(records), "step") + " listed."
	hint := ifAllLive
	for _, r := range records {
		if r.State == api.Stuck {
			hint = fmt.Sprintf("%s is stuck; see \"stepmgr why %s\".", r.ID, r.ID)
			break
		} else if r.State.Final() {
			hint = ""
		}
	}
	if hint != "" {
		text += " " + hint
	}
	if len(records) > 0 {
		text = "\n" + text
	}
	return text + "\n"
}

// History prints finished steps as a table.
func (s *Screen) History(records []api.Record, legend bool) error {
	var rows [][]cell
	for _, r := range records {
		rows = append(rows, []cell{
			{text: r.ID},
			{text: s.User(r.UID)},
			{string(r.State), stateStyle(r.State)},
			{text: strconv.Itoa(r.ExitStatus())},
			{text: r.Ended.Local().Format(time.DateTime)},
			{text: duration(r.Usage.WallUSec)},
			{text: duration(r.Usage.CPUUSec)},
			{text: against(size, r.Usage.MemoryPeakBytes, r.Limits.MemoryBytes)},
			{text: commandOf(r)},
		})
	}
	columns := []column{{title: "ID"}, {title: "USER"}, {title: "STATE"}, {"EXIT", true}, {title: "ENDED"}, {"TIME", true}, {"CPU", true}, {"PEAK", true}, {title: "COMMAND"}}
	text := s.table(columns, rows, legend && len(records) > 0, "")
	if legend {
		text += footer(records, "")
	}
	return s.print(text)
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
	}
	return s.print(fmt.Sprintf("%s  %-14s  %s  %s\n", event.Time.Local().Format(time.DateTime), event.Type, event.ID, detail))
}
