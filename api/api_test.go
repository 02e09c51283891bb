package api

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestSplitIDRefuses(t *testing.T) {
	for _, id := range []string{"", ".", "42.", ".0", "1.2.3", "-a", "a.-b", "a b", "a/b", "é", "a\n", strings.Repeat("x", 65)} {
		if _, _, err := SplitID(id); CodeOf(err) != InvalidArgument {
			t.Errorf("%q: %v", id, err)
		}
	}
}

func TestSplitIDFollowsTheGrammar(t *testing.T) {
	const name = `[A-Za-z0-9_+][A-Za-z0-9_+-]{0,63}`
	const id = `(` + name + `)(?:\.(` + name + `))?`
	grammar := regexp.MustCompile(`^` + id + `$`)
	seeded.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.StringMatching(id), rapid.StringMatching(`[ -~]{0,5}`), rapid.StringMatching(`a{63,66}`)).Draw(t, "id")
		job, step, err := SplitID(text)
		if want := grammar.FindStringSubmatch(text); (want == nil) != (err != nil) || want != nil && (job != want[1] || step != want[2]) {
			t.Fatalf("want %q, have %q, %q, %v", want, job, step, err)
		}
	})
}

func TestReservedNames(t *testing.T) {
	for id, allowed := range map[string]bool{"42": true, "u": true, "u1a": true, "main": true, "u1": false, "u007": false, "a.b": false} {
		if err := CheckNewJobID(id); (err == nil) != allowed {
			t.Errorf("job %q: %v", id, err)
		}
	}
	for name, allowed := range map[string]bool{"solve": true, "1a1": true, "u1": true, "main": false, "extern": false, "007": false, "": false} {
		if err := CheckNewStepName(name); (err == nil) != allowed {
			t.Errorf("step %q: %v", name, err)
		}
	}
}

func TestExitStatus(t *testing.T) {
	for _, c := range []struct {
		record Record
		want   int
	}{
		{Record{State: Completed, ExitCode: new(0)}, 0},
		{Record{State: StateFailed, ExitCode: new(3)}, 3},
		{Record{State: StateFailed, Signal: new(11)}, 139},
		{Record{State: OutOfMemory, ExitCode: new(0)}, 137},
		{Record{State: Timeout, Signal: new(15)}, 124},
		{Record{State: Cancelled}, 143},
		{Record{State: Cancelled, ExitCode: new(0)}, 143},
		{Record{State: Cancelled, ExitCode: new(3)}, 3},
		{Record{State: Cancelled, Signal: new(9)}, 137},
		{Record{State: Lost}, 125},
		{Record{State: Stuck, ExitCode: new(0)}, 125},
	} {
		if got := c.record.ExitStatus(); got != c.want {
			t.Errorf("%s: want %d, have %d", c.record.State, c.want, got)
		}
	}
}

func TestFilter(t *testing.T) {
	end := time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
	live, finished := Record{Job: "42", UID: 7, State: Running}, Record{Job: "42", UID: 7, State: Timeout, Ended: &end}
	for name, c := range map[string]struct {
		filter         Filter
		live, finished bool
	}{
		"zero":           {Filter{}, true, true},
		"job and user":   {Filter{Job: "42", UID: new(uint32(7))}, true, true},
		"another job":    {Filter{Job: "4"}, false, false},
		"root":           {Filter{UID: new(uint32(0))}, false, false},
		"states":         {Filter{States: []State{Lost, Timeout}}, false, true},
		"bounds include": {Filter{Since: end, Until: end}, true, true},
		"since later":    {Filter{Since: end.Add(1)}, true, false},
		"until earlier":  {Filter{Until: end.Add(-1)}, true, false},
	} {
		if c.filter.Matches(live) != c.live || c.filter.Matches(finished) != c.finished {
			t.Errorf("%s: want %t for a live step and %t for a finished one", name, c.live, c.finished)
		}
	}
}

func TestCodeOf(t *testing.T) {
	for want, err := range map[Code]error{"": nil, Failed: errors.New("plain"), Exists: fmt.Errorf("wrapped: %w", Errorf(Exists, "taken"))} {
		if got := CodeOf(err); got != want {
			t.Errorf("%v: want %q, have %q", err, want, got)
		}
	}
}

// jsonKeys lists a type's keys, and those below them as "outer.inner".
func jsonKeys(of reflect.Type, prefix string) (keys []string) {
	for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
		of = of.Elem()
	}
	if of.Kind() != reflect.Struct || of == reflect.TypeFor[time.Time]() || prefix == "steps." || prefix == "job_usage." {
		return nil
	}
	for field := range of.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys = append(append(keys, prefix+key), jsonKeys(field.Type, prefix+key+".")...)
	}
	return keys
}

func TestManualHasEveryKeyAndValue(t *testing.T) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	names := jsonKeys(reflect.TypeFor[Record](), "")
	source := read("record.go") + read("event.go") + read("../oomd/judge.go")
	for _, constant := range regexp.MustCompile(`(?:Cause|EventType) += "(.*)"`).FindAllStringSubmatch(source, -1) {
		names = append(names, constant[1])
	}
	firstColumn := strings.Join(regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(read("../docs/record.md"), -1), "")
	for _, name := range names {
		if !strings.Contains(firstColumn, "`"+name+"`") {
			t.Errorf("docs/record.md has no row for `%s`", name)
		}
	}
}
