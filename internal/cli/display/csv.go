package display

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

type csvField struct{ name, value string }

// known formats a value, or returns "" if the record does not know it.
func known[T any](value *T) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(*value)
}

func timestamp(t *time.Time) string {
	if t == nil {
		return ""
	}
	return t.Format(time.RFC3339)
}

// csvRow gives the columns in their order. New ones go at the end.
func csvRow(r api.Record) []csvField {
	var kills *uint64
	oom := cmp.Or(r.OOM, &api.OOM{})
	if r.OOM != nil {
		kills = &oom.Kills
	}
	array := cmp.Or(r.Array, &api.Array{})
	return []csvField{
		{"id", r.ID},
		{"job", r.Job},
		{"step", r.Step},
		{"uid", known(&r.UID)},
		{"state", string(r.State)},
		{"exit_code", known(r.ExitCode)},
		{"signal", known(r.Signal)},
		{"started", timestamp(&r.Started)},
		{"ended", timestamp(r.Ended)},
		{"wall_usec", known(r.Usage.WallUSec)},
		{"cpu_usec", known(r.Usage.CPUUSec)},
		{"memory_peak_bytes", known(r.Usage.MemoryPeakBytes)},
		{"memory_limit_bytes", known(r.Limits.MemoryBytes)},
		{"oom_kills", known(kills)},
		{"oom_cause", known(oom.Cause)},
		{"stragglers", known(&r.Stragglers)},
		{"unenforced", strings.Join(r.Unenforced, " ")},
		{"command", safetext.Command(r.Command)},
		{"name", r.Name},
		{"submitted", timestamp(r.Submitted)},
		{"array_id", array.ID},
		{"array_index", known(array.Index)},
		{"array_indices", array.Indices},
		{"attempt", positive(r.Attempt)},
		{"never_ran", strconv.FormatBool(r.NeverRan())},
		{"time_limit_usec", known(r.Limits.TimeUSec)},
	}
}

// CSV writes records with a header row. Fields are escaped, so that none can act as a
// spreadsheet formula or as a terminal's control sequence.
func CSV(out io.Writer, records []api.Record) error {
	rows := make([][]string, 1+len(records))
	for _, field := range csvRow(api.Record{}) {
		rows[0] = append(rows[0], field.name)
	}
	for i, record := range records {
		for _, field := range csvRow(record) {
			rows[1+i] = append(rows[1+i], safetext.Cell(field.value))
		}
	}
	return csv.NewWriter(out).WriteAll(rows)
}
