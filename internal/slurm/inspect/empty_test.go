package inspect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

func TestOnlyAWedgedEmptyStepIsAFault(t *testing.T) {
	for name, c := range map[string]struct {
		step, state string
		wait        wait
		helpers     int
		unstarted   bool
		wedged      bool
	}{
		"extern without a sleep":       {step: "extern", state: "S", wait: unboundedWait},
		"extern, seen without root":    {step: "extern", state: "S"},
		"extern, blocked":              {step: "extern", state: "D", wedged: true},
		"waiting for other nodes":      {step: "0", state: "S", wait: boundedWait},
		"numbered, seen without root":  {step: "0", state: "S"},
		"numbered, blocked":            {step: "0", state: "D", wedged: true},
		"numbered, waiting for ever":   {step: "0", state: "S", wait: unboundedWait, wedged: true},
		"running an epilog":            {step: "0", state: "S", wait: unboundedWait, helpers: 1},
		"slow to start":                {step: "batch", state: "S", wait: unboundedWait, unstarted: true},
		"script, seen without root":    {step: "batch", state: "S", wedged: true},
		"shell, delivering its output": {step: "interactive", state: "S", wait: boundedWait},
	} {
		step := Step{ID: ID{"1", c.step}, Cgroups: []string{"/job_1/step"}, Stepd: &Stepd{State: c.state}, stepdWait: c.wait, helpers: c.helpers, unstarted: c.unstarted}
		if faults := step.faults(true); slices.Contains(faults, StepdOutlived) != c.wedged || !c.wedged && len(faults) > 0 {
			t.Errorf("%s: have %v", name, faults)
		}
	}
}

func TestAnEmptyExternStepKeepsItsOtherFaults(t *testing.T) {
	step := Step{ID: ID{"1", "extern"}, Cgroups: []string{"/job_1/step_extern"}}
	if faults := step.faults(true); !slices.Equal(faults, []Fault{Leaked}) {
		t.Errorf("without a slurmstepd: have %v", faults)
	}
	if faults := step.faults(false); len(faults) > 0 {
		t.Errorf("where slurmstepd is hidden: have %v", faults)
	}
	step.Stepd = &Stepd{State: "T"}
	if faults := step.faults(true); !slices.Equal(faults, []Fault{StepdStopped}) {
		t.Errorf("with a stopped slurmstepd: have %v", faults)
	}
}

func TestNobodyIsToldToKillABlockedStepd(t *testing.T) {
	meaning, command := Step{Stepd: &Stepd{PID: 9, State: "D"}}.Explain(StepdOutlived)
	if !strings.Contains(meaning, "blocked") || strings.Contains(command, "kill") {
		t.Errorf("have %q and %q", meaning, command)
	}
}

func TestUnstarted(t *testing.T) {
	for stat, want := range map[string]bool{"usage_usec 0\nuser_usec 0\n": true, "usage_usec 812\nuser_usec 0\n": false, "": false} {
		dir := t.TempDir()
		if err := os.Mkdir(filepath.Join(dir, "user"), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, "user/cpu.stat"), []byte(stat), 0o600); err != nil {
			t.Fatal(err)
		}
		if have := (place{dir: cgroup.Dir(dir)}).unstarted(); have != want {
			t.Errorf("%q: want %v", stat, want)
		}
	}
}

func TestParseWait(t *testing.T) {
	call := func(number int, fourth string) string {
		return fmt.Sprintf("%d 0x55d0 0x189 0x0 %s 0x0 0xffffffff 0x7ffc 0x7f3a\n", number, fourth)
	}
	for text, want := range map[string]wait{
		call(unix.SYS_FUTEX, "0x7ffd"):           boundedWait,
		call(unix.SYS_RESTART_SYSCALL, "0x7ffd"): boundedWait,
		call(unix.SYS_FUTEX, "0x0"):              unboundedWait,
		call(unix.SYS_READ, "0x7ffd"):            unboundedWait,
		"running\n":                              unboundedWait,
		"":                                       unknownWait,
	} {
		if have := parseWait(text); have != want {
			t.Errorf("%q: want %d, have %d", text, want, have)
		}
	}
}
