package doctor

import (
	"context"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/oomd"
)

func expectCodes(t *testing.T, findings []Finding, want ...Code) {
	t.Helper()
	var got []Code
	for _, f := range findings {
		if got = append(got, f.Code); f.Severity == "" || f.Message == "" || f.Fix == "" {
			t.Errorf("incomplete finding %+v", f)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("want %v, have %+v", want, findings)
	}
}

func TestChecksAreIndependent(t *testing.T) {
	report := examine(t.Context(), subject{}, []check{
		{name: "hangs", run: func(context.Context, subject) outcome { <-t.Context().Done(); return outcome{} }},
		{name: "panics", run: func(context.Context, subject) outcome { panic("oh") }},
		{name: "works", run: func(context.Context, subject) outcome { return outcome{summary: "fine"} }},
	}, time.Second)
	expectCodes(t, report.Findings, CheckTimedOut, CheckFailed)
	if report.Healthy || report.Checks[2] != (Result{"works", OK, "fine"}) {
		t.Errorf("have %+v", report)
	}
}

func TestMountTables(t *testing.T) {
	v1 := func(hierarchies ...string) (table string) {
		for _, h := range hierarchies {
			table += "cgroup /sys/fs/cgroup/" + h + " cgroup rw," + h + " 0 0\n"
		}
		return table
	}
	const v2 = "cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n"
	usual := v1("memory", "cpu,cpuacct", "cpuset", "pids", "blkio", "freezer", "net_cls,net_prio")
	for name, c := range map[string]struct {
		table   string
		healthy bool
		want    []Code
	}{
		"unified":    {v2 + v1("name=systemd"), true, nil},
		"stray":      {v2 + v1("net_cls"), true, []Code{StrayV1Controller}},
		"hybrid":     {v2 + usual, true, []Code{LayoutHybrid}},
		"legacy":     {usual, true, []Code{LayoutLegacy}},
		"co-mounted": {v1("blkio,cpuacct,memory,freezer", "cpu", "cpuset"), true, []Code{LayoutLegacy, CoMounted, MissingController}},
		"no memory":  {v1("cpu", "cpuset", "pids", "blkio", "freezer"), false, []Code{LayoutLegacy, NoMemoryController}},
		"read-only":  {strings.Replace(v2, "rw", "ro", 1), false, []Code{ReadOnly}},
		"partly":     {strings.Replace(usual, "rw,pids", "ro,pids", 1), true, []Code{LayoutLegacy, PartlyReadOnly}},
		"elsewhere":  {"none /dev/cg cgroup2 rw 0 0\n", true, []Code{UnusualMount}},
		"none":       {"proc /proc proc rw 0 0\n", false, []Code{NoCgroups}},
	} {
		t.Run(name, func(t *testing.T) {
			layout, err := migrate.ParseMounts(strings.NewReader(c.table))
			if err != nil {
				t.Fatal(err)
			}
			report, err := Run(t.Context(), Options{Table: &layout})
			if err != nil || report.Healthy != c.healthy {
				t.Errorf("have %+v, %v", report, err)
			}
			expectCodes(t, report.Findings, c.want...)
		})
	}
}

func TestPromisesFollowTheProbes(t *testing.T) {
	for want, f := range map[string]features{
		"holds holds holds holds holds":           {writable: true, v2: true, freeze: present, oomCounter: present},
		"holds degraded degraded holds holds":     {writable: true},
		"holds unknown unknown holds holds":       {writable: true, v2: true, kill: undetermined, oomCounter: undetermined},
		"unknown unknown unknown unknown unknown": {v2: true, kill: present, oomCounter: present},
	} {
		var got []string
		for _, p := range promises(f) {
			got = append(got, string(p.Status))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%+v: want %s, have %s", f, want, got)
		}
	}
}

func TestVerdictOnTheTestJob(t *testing.T) {
	killedBy := func(cause oomd.Cause) *api.Record {
		return &api.Record{State: api.OutOfMemory, OOM: &api.OOM{Kills: 1, Cause: &cause}}
	}
	swapped := testJobResult{record: &api.Record{State: api.Completed, Unenforced: []string{"swap"}}}
	expectCodes(t, testJobResult{status: 137, record: killedBy(oomd.JobLimit)}.judge(true, false).findings)
	expectCodes(t, testJobResult{status: 137, record: killedBy(oomd.Node)}.judge(true, false).findings, TestJobInconclusive)
	expectCodes(t, testJobResult{status: 137, record: &api.Record{State: api.StateFailed}}.judge(true, false).findings, TestJobInconclusive)
	expectCodes(t, testJobResult{status: 137, record: &api.Record{State: api.StateFailed, OOM: &api.OOM{}}}.judge(true, false).findings, TestJobFailed)
	expectCodes(t, swapped.judge(true, true).findings, TestJobInconclusive)
	expectCodes(t, swapped.judge(true, false).findings, TestJobFailed)
	completed := func(memory, swap uint64) testJobResult {
		return testJobResult{record: &api.Record{State: api.Completed, Limits: api.Limits{MemoryBytes: &memory, SwapBytes: &swap}}}
	}
	expectCodes(t, completed(256<<20, 0).judge(true, false).findings, TestJobInconclusive)
	expectCodes(t, completed(32<<20, api.UnlimitedSwap).judge(true, true).findings, TestJobInconclusive)
	expectCodes(t, completed(32<<20, api.UnlimitedSwap).judge(true, false).findings, TestJobFailed)
	expectCodes(t, completed(32<<20, 0).judge(true, true).findings, TestJobFailed)
	expectCodes(t, testJobResult{status: 125}.judge(true, false).findings, TestJobFailed)
	expectCodes(t, testJobResult{status: 125}.judge(false, false).findings, TestJobSkipped)
}

func TestDyingCgroups(t *testing.T) {
	if total, ok := memoryCgroups("#subsys_name\thierarchy\tnum_cgroups\tenabled\ncpu\t1\t5\t1\nmemory\t4\t9000\t1\n"); total != 9000 || !ok {
		t.Errorf("have %d, %v", total, ok)
	}
	expectCodes(t, judgeDying(manyDying-1).findings)
	expectCodes(t, judgeDying(manyDying).findings, DyingCgroups)
}

func TestTextCannotActOnATerminal(t *testing.T) {
	var o outcome
	o.add(StepStuck, "a\x1b[2J\nerror forged: b", "c\x1b")
	report := newReport(migrate.Unified)
	report.add("stuck", o)
	var text strings.Builder
	if err := report.Write(&text); err != nil || strings.Contains(text.String(), "\x1b") || strings.Contains(text.String(), "\nerror forged") {
		t.Errorf("have %q, %v", text.String(), err)
	}
}

func TestManualListsEveryCheckAndCode(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/doctor.md")
	if err != nil {
		t.Fatal(err)
	}
	checksPart, codesPart, _ := strings.Cut(string(manual), "\n## Findings")
	_, checksPart, _ = strings.Cut(checksPart, "\n## Checks")
	var names []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\|").FindAllStringSubmatch(checksPart, -1) {
		names = append(names, row[1])
	}
	if !slices.Equal(names, Checks()) {
		t.Errorf("the manual has the checks %v, the code %v", names, Checks())
	}
	codes := map[Code]Severity{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z0-9-]+)` \\| (info|warning|error) \\|").FindAllStringSubmatch(codesPart, -1) {
		codes[Code(row[1])] = Severity(row[2])
	}
	if !maps.Equal(codes, severities()) {
		t.Errorf("the manual has the codes %v, the code %v", codes, severities())
	}
}
