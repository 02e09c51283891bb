package job

import (
	"fmt"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// Wait statuses, beside those of a plain signal.
const (
	exited     = 1 << 8
	dumpedCore = 0x80
)

func TestOutcomeIsTheHighestStatus(t *testing.T) {
	for want, statuses := range map[string][]uint32{
		"":          nil,
		"exit 0":    {0, 0},
		"exit 3":    {1 * exited, 3 * exited, 0},
		"exit 137":  {137 * exited},
		"exit 200":  {9, 200 * exited},
		"signal 15": {3 * exited, 15, 9},
		"signal 11": {11 | dumpedCore},
	} {
		got := ""
		code, signal := Outcome(statuses)
		if code != nil {
			got += fmt.Sprint("exit ", *code)
		}
		if signal != nil {
			got += fmt.Sprint("signal ", *signal)
		}
		if got != want {
			t.Errorf("%v: want %q, have %q", statuses, want, got)
		}
	}
}

func TestVerdict(t *testing.T) {
	for _, c := range []struct {
		step     string
		cause    api.EndCause
		statuses []uint32
		want     api.State
	}{
		{"0", api.EndExit, []uint32{0}, api.Completed},
		{"0", api.EndExit, []uint32{137 * exited}, api.StateFailed},
		{"0", api.EndExit, []uint32{9}, api.StateFailed},
		{"0", api.EndExit, nil, api.Lost},
		{"0", api.EndTimeLimit, []uint32{0}, api.Timeout},
		{"0", api.EndJobTimeLimit, nil, api.Timeout},
		{"0", api.EndCancel, []uint32{0}, api.Cancelled},
		{"0", api.EndClientGone, nil, api.Cancelled},
		{"0", api.EndSystemdStop, []uint32{15}, api.Cancelled},
		{"0", api.EndJobEnded, []uint32{15}, api.Cancelled},
		{"0", api.EndReboot, nil, api.Lost},
		{api.MainStep, api.EndAnchorLost, nil, api.Lost},
		{api.MainStep, api.EndSlurmStep, nil, api.Completed},
		{"0", api.EndSlurmStep, []uint32{0}, api.Cancelled},
		{api.ExternStep, api.EndJobEnded, nil, api.Completed},
		{api.ExternStep, api.EndCancel, nil, api.Cancelled},
	} {
		record := api.Record{Step: c.step, Ending: &api.Ending{Cause: c.cause}}
		record.ExitCode, record.Signal = Outcome(c.statuses)
		// A kill comes before all else, and nothing but a kill says out-of-memory.
		for oom, want := range map[*api.OOM]api.State{nil: c.want, {}: c.want, {Kills: 1}: api.OutOfMemory} {
			record.OOM = oom
			if got := Verdict(record); got != want {
				t.Errorf("%+v with the OOM report %+v: have %s", c, oom, got)
			}
		}
	}
}
