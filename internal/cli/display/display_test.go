package display

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

func finished(command ...string) api.Record {
	start := time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	return api.Record{
		ID: "42.0", Job: "42", Step: "0", Command: command, State: api.OutOfMemory, Signal: new(9),
		Started: start, Ended: new(start.Add(90 * time.Second)),
		OOM:    &api.OOM{Kills: 1, Cause: new(oomd.JobLimit)},
		Limits: api.Limits{MemoryBytes: new(uint64(64 << 20))},
		Usage:  api.Usage{WallUSec: new(uint64(90e6))},
	}
}

func TestCSV(t *testing.T) {
	unknown := finished("echo", "\x1b[2J", `a,"b"`)
	unknown.ID, unknown.Job, unknown.State, unknown.OOM, unknown.Signal = "+1.0", "+1", api.Lost, nil, nil
	var out strings.Builder
	if err := CSV(&out, []api.Record{finished("=1+1"), unknown}); err != nil {
		t.Fatal(err)
	}
	header, rows, _ := strings.Cut(out.String(), "\n")
	const want = `42.0,42,0,0,out-of-memory,,9,2026-01-05T10:00:00Z,2026-01-05T10:01:30Z,90000000,,,67108864,1,job-limit,0,,'=1+1,,,,,,,false,
'+1.0,'+1,0,0,lost,,,2026-01-05T10:00:00Z,2026-01-05T10:01:30Z,90000000,,,67108864,,,0,,"echo $'\x1b[2J' 'a,""b""'",,,,,,,false,
`
	if rows != want {
		t.Errorf("want\n%shave\n%s", want, rows)
	}
	if page, err := os.ReadFile("../../../docs/record.md"); !strings.Contains(string(page), "\n"+header+"\n") {
		t.Errorf("docs/record.md lacks the columns %s (%v)", header, err)
	}
}

func TestListAlignsAndCuts(t *testing.T) {
	var out strings.Builder
	if err := (&Screen{Out: &out, Width: 62}).List(Listing{Records: []api.Record{finished("./solve", "--input", "large.dat")}, Legend: true}); err != nil {
		t.Fatal(err)
	}
	const want = `ID    USER  STATE           TIME  CPU  MEMORY  COMMAND
42.0  root  out-of-memory  1m30s    -   -/64M  ./solve --inpu…

1 step listed.
`
	if out.String() != want {
		t.Errorf("want\n%shave\n%s", want, &out)
	}
}

func TestColourChangesNothingElse(t *testing.T) {
	render := func(colour bool) string {
		var out strings.Builder
		screen, records := &Screen{Out: &out, Colour: colour}, []api.Record{finished("\x1b[2J")}
		err := errors.Join(screen.List(Listing{Records: records, Legend: true}), screen.History(records, true), screen.Status(records[0]),
			screen.Event(api.Event{Type: api.EventStepFinished, Record: records[0]}))
		if err != nil {
			t.Fatal(err)
		}
		return out.String()
	}
	without, with := render(false), render(true)
	if strings.Contains(without, "\x1b") || with == without || regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(with, "") != without {
		t.Errorf("without colour %q, and with it %q", without, with)
	}
}

func TestColourOnlyOnATerminal(t *testing.T) {
	for _, c := range []struct {
		device, term, noColour string
		want                   bool
	}{
		{"/dev/ptmx", "xterm", "", true},
		{"/dev/ptmx", "xterm", "1", false},
		{"/dev/ptmx", "dumb", "", false},
		{os.DevNull, "xterm", "", false},
	} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColour)
		out, err := os.OpenFile(c.device, os.O_RDWR, 0)
		if err != nil {
			t.Fatal(err)
		}
		if For(out).Colour != c.want {
			t.Errorf("not so: %+v", c)
		}
		out.Close()
	}
}
