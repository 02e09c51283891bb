package proc

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

// statLine is of process 77, a child of 5 that began at tick 9000.
func statLine(comm, state string, flags, threads, status int) string {
	return fmt.Sprintf("77 (%s) %s 5 77 77 0 -1 %d 1 2 3 4 6 7 8 9 20 0 %d 0 9000 %s%d\n", comm, state, flags, threads, strings.Repeat("11 ", 29), status)
}

func TestParseStat(t *testing.T) {
	for _, c := range []struct {
		line string
		want Stat
		dead bool
	}{
		{statLine("a", "S", 0x400100, 3, 0), Stat{State: "S", Threads: 3}, false},
		{statLine("a", "I", 0x200040, 1, 0), Stat{State: "I", Threads: 1, KernelThread: true}, false},
		{statLine("a", "Z", 0x4, 1, 3<<8), Stat{State: "Z", Threads: 1, Exiting: true, LeaderExiting: true, Status: 3 << 8}, true},
		// A leader that has exited shows as a zombie while its other threads run.
		{statLine("a", "Z", 0x4, 2, 0), Stat{State: "Z", Threads: 2, LeaderExiting: true}, false},
	} {
		c.want.ID, c.want.Comm, c.want.Parent, c.want.Session = ID{PID: 77, Start: 9000}, "a", 5, 77
		c.want.CPUTime = (6 + 7 + 8 + 9) * 10 * time.Millisecond
		if got, err := parseStat(77, c.line); got != c.want || got.Dead() != c.dead || err != nil {
			t.Errorf("want %+v, have %+v, %v", c.want, got, err)
		}
	}
	whole := statLine("a", "S", 0, 1, 0)
	for _, line := range []string{"", whole[:60], strings.Replace(whole, "(", "", 1), strings.Replace(whole, ")", "", 1)} {
		if got, err := parseStat(77, line); err == nil {
			t.Errorf("%q was read as %+v", line, got)
		}
	}
}

func TestANameCannotShiftTheFields(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		comm := rapid.StringMatching(`[() Z1\n]{0,15}`).Draw(t, "comm")
		if got, err := parseStat(77, statLine(comm, "R", 0, 1, 0)); got.Comm != comm || got.State != "R" || got.Start != 9000 || err != nil {
			t.Fatalf("%+v, %v", got, err)
		}
	})
}

func TestReadOwnProcess(t *testing.T) {
	if stat, err := ReadStat(os.Getpid()); stat.Parent != os.Getppid() || stat.Start == 0 || stat.Dead() || err != nil {
		t.Errorf("%+v, %v", stat, err)
	}
	if id, err := ReadIdentity(os.Getpid()); !id.OwnedBy(uint32(os.Getuid())) || id.Leader != os.Getpid() || err != nil {
		t.Errorf("%+v, %v", id, err)
	}
}

func TestIOBytesCountWritesThatReachNoDisk(t *testing.T) {
	before := IOBytes(os.Getpid())
	must(t, os.WriteFile(os.DevNull, make([]byte, 1<<20), 0))
	if after := IOBytes(os.Getpid()); after < before+1<<20 {
		t.Errorf("a write of 1 MiB took the count from %d to %d", before, after)
	}
}

func TestReadTakesALongFileWhole(t *testing.T) {
	text, err := Read(os.Getpid(), "smaps")
	if err != nil || len(text) < 8192 || !strings.Contains(text, "[stack]") || !strings.HasSuffix(text, "\n") {
		t.Errorf("have %d bytes, %v", len(text), err)
	}
	if _, err := Read(1<<30, "stat"); !errors.Is(err, ErrGone) {
		t.Errorf("of no process: %v", err)
	}
}
