package top

import (
	"bufio"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func step(id string, cpuUSec, mebibytes uint64) api.Record {
	job, name, _ := strings.Cut(id, ".")
	return api.Record{
		ID: id, Job: job, Step: name, Key: id, State: api.Running, Command: []string{"work"},
		Usage: api.Usage{CPUUSec: &cpuUSec, MemoryBytes: new(mebibytes << 20), WallUSec: new(uint64(2500000))},
	}
}

func readingAt(second int, records ...api.Record) reading {
	return reading{at: time.Date(2026, 1, 1, 10, 0, second, 0, time.UTC), records: records, users: map[uint32]string{0: "root"}}
}

// screen returns the lines without styles and padding.
func screen(v *view) (lines []string) {
	styles := regexp.MustCompile("\x1b\\[[0-9;]*m")
	for _, line := range v.lines() {
		lines = append(lines, strings.Join(strings.Fields(styles.ReplaceAllString(line, "")), " "))
	}
	return lines
}

func TestJobsSumTheirSteps(t *testing.T) {
	main, stuck, reused := step("7.main", 0, 1), step("7.0", 1e6, 30), step("8.main", 9e6, 5)
	main.Limits = api.Limits{MemoryBytes: new(uint64(64 << 20)), CPUSet: new("0-1"), TimeUSec: new(uint64(60e6))}
	stuck.State, reused.Key, reused.Command = api.Stuck, "another", []string{"\x1b[2J"}
	v := &view{width: 100, height: 7, colour: true}
	v.take(readingAt(0, main, step("7.0", 0, 0), step("8.main", 0, 0)))
	v.take(readingAt(2, stuck, main, reused))
	want := []string{
		`10:00:02 jobs 2 steps 3 CPU 50% memory 36M stuck: see "stepmgr why 7.0"`,
		"ID USER STATE CPU% MEMORY PIDS TIME COMMAND",
		"7 root stuck 50/200 31M/64M - 2s/1m",
		"|-7.0 root stuck 50 30M - 2s work",
		"`-7.main root running 0/200 1M/64M - 2s/1m work",
		`8 root running - 5M - 2s $'\x1b[2J'`,
	}
	if got := screen(v)[:6]; !slices.Equal(got, want) {
		t.Fatalf("have\n%s", strings.Join(got, "\n"))
	}

	v.take(reading{err: errors.New("gone")})
	if got := screen(v); !strings.Contains(got[0], "Not current") || got[2] != want[2] {
		t.Fatalf("after an error, have\n%s", strings.Join(got, "\n"))
	}
}

func TestAJobsRowPrefersTheJobsOwnUsage(t *testing.T) {
	job := func(cpuUSec, mebibytes uint64) api.Record {
		main := step("7.main", 0, 1)
		main.JobUsage = new(step("7", cpuUSec, mebibytes).Usage)
		return main
	}
	v := &view{width: 100, height: 7}
	v.take(readingAt(0, job(1e6, 1)))
	v.take(readingAt(1, job(3e6, 40)))
	if got, want := screen(v)[2], "7 root running 200 40M - 2s work"; got != want {
		t.Errorf("after steps that were never listed, want %q, have %q", want, got)
	}
	v.take(readingAt(2, job(3.5e6, 50), step("7.0", 0, 9)))
	if got, want := screen(v)[2:4], []string{"7 root running 50 50M - 2s", "|-7.main root running 0 1M - 2s work"}; !slices.Equal(got, want) {
		t.Errorf("want %q, have %q", want, got)
	}
}

func TestKeysSortAndScroll(t *testing.T) {
	v := &view{width: 80, height: 5}
	v.take(readingAt(0, step("a.main", 0, 0), step("b.main", 0, 0), step("c.main", 0, 0), step("d.main", 0, 0)))
	v.take(readingAt(1, step("a.main", 1e5, 2), step("b.main", 9e5, 1), step("c.main", 5e5, 9), step("d.main", 0, 5)))
	for _, c := range []struct{ typed, want string }{
		{"x", "ab"}, {"\x1b[A", "ab"}, {"\x1bOB", "bc"}, {"\x1b[6~", "cd"}, {"\x1b[5~", "ab"}, {"\x1b[F", "cd"}, {"k", "bc"},
		{"\x1b[1;2m", "bc"}, {"\x1bm", "cd"}, {"r", "ba"}, {"c", "bc"}, {"G", "ad"}, {"\x1b[1~", "bc"}, {"s", "ab"},
	} {
		k, err := readKey(bufio.NewReader(strings.NewReader(c.typed)))
		if err != nil {
			t.Fatal(err)
		}
		v.press(k)
		if lines := screen(v); lines[2][:1]+lines[3][:1] != c.want {
			t.Fatalf("after %q, want jobs %s in\n%s", c.typed, c.want, strings.Join(lines, "\n"))
		}
	}
}

func TestAnySizeFits(t *testing.T) {
	v := &view{}
	v.take(readingAt(0, step("1.main", 0, 1), step("1.0", 0, 1)))
	for v.width = 1; v.width < 70; v.width++ {
		for v.height = 1; v.height < 8; v.height++ {
			lines := screen(v)
			if len(lines) != v.height || slices.ContainsFunc(lines, func(line string) bool { return len(line) > v.width }) {
				t.Fatalf("at %dx%d: %q", v.width, v.height, lines)
			}
		}
	}
}

func TestTheGPUColumnShowsWhoHasWhich(t *testing.T) {
	card := func(index int) api.Resource {
		return api.Resource{Name: "gpu", Index: index, Devices: []api.Device{{}}}
	}
	main, one := step("7.main", 0, 1), step("7.0", 0, 1)
	main.Gres, one.Gres = []api.Resource{card(1), card(3), {Name: "licence"}}, []api.Resource{card(3)}
	v := &view{width: 100, height: 7}
	v.take(readingAt(0, main, one, step("8.main", 0, 1)))
	want := []string{
		"ID USER STATE CPU% MEMORY PIDS TIME GPU COMMAND",
		"7 root running - 2M - 2s 1,3",
		"|-7.main root running - 1M - 2s 1,3 work",
		"`-7.0 root running - 1M - 2s 3 work",
		"8 root running - 1M - 2s - work",
	}
	if got := screen(v)[1:6]; !slices.Equal(got, want) {
		t.Errorf("have %q", got)
	}
}

func TestTheSummaryKnowsTheQueue(t *testing.T) {
	for want, queue := range map[string]api.Queue{
		"10:00:00 jobs 1 steps 1 memory 1M":                                    {},
		"10:00:00 jobs 1 steps 1 pending 10000 memory 1M":                      {Pending: 10000},
		"10:00:00 jobs 1 steps 1 memory 1M queue paused":                       {Paused: &api.Pause{}},
		`10:00:00 jobs 1 steps 1 pending 3 memory 1M queue paused: new\ndisks`: {Pending: 3, Paused: &api.Pause{Reason: "new\ndisks"}},
		"10:00:00 jobs 1 steps 1 memory 1M queue: the disk is full":            {Problem: "the disk is full"},
	} {
		v, r := &view{width: 80, height: 5}, readingAt(0, step("7.main", 0, 1))
		r.queue = queue
		if v.take(r); screen(v)[0] != want {
			t.Errorf("want %q, have %q", want, screen(v)[0])
		}
	}
}
