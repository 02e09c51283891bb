package table_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/internal/cli/compat/table"
	"github.com/stepmgr/stepmgr/test/seeded"
)

// A row is a job's name.
var fields = table.Fields[string]{
	{Letter: 'i', Name: "JobID", Title: "JOBID", Width: -6, Value: func(string) string { return "42" }},
	{Letter: 'j', Name: "JobName", Title: "NAME", Width: 5, Value: func(name string) string { return name }},
	{Name: "Reason", Title: "Reason", Width: 3, Uncut: true, Value: func(string) string { return "too long" }},
}

var parsers = map[string]func(string) (*table.Table[string], error){
	"letters": fields.ParseLetters, "names": fields.ParseNames, "accounting": fields.ParseAccounting,
}

func render(t *table.Table[string], titles bool, names ...string) string {
	var out strings.Builder
	_ = t.Write(&out, titles, slices.Values(names))
	return out.String()
}

func TestFormats(t *testing.T) {
	for _, c := range [][3]string{
		{"letters", "%i %j", "JOBID NAME\n42 trainer\n"},
		{"letters", "[%.4i|%3j] 100%%", "[JOBI|NAM] 100%\n[  42|tra] 100%\n"},
		{"names", "jobid:4,JobN:.9|", "JOBI     NAME|\n42    trainer|\n"},
		{"names", "JobID:0 ,JobName", "JOBID NAME                \n42 trainer             \n"},
		{"accounting", "jobid,JOBNAME,", "JOBID   NAME \n------ ----- \n42     trai+ \n"},
		{"accounting", "jobname%-8,reason,reason%4", "NAME       Reason Reas \n-------- -------- ---- \ntrainer  too long too+ \n"},
		{"letters", "%all", "stepmgr has no field %all; name the fields that you need"},
		{"letters", "%z", `stepmgr has no field "%z"; choose from %i %j`},
		{"letters", "%i %.5", "the format ends in a % without its letter; write a field as in %i or %.10j"},
		{"letters", "%99999999999i", `"99999999999" is not a width; write a number up to 10000`},
		{"letters", strings.Repeat("%i", 1001), "a format may have at most 1000 fields; name fewer"},
		{"names", "jobid,,", `stepmgr has no field ""; choose from JobID JobName Reason`},
		{"accounting", "jobid%x", `"x" is not a width; write a number up to 10000`},
		{"accounting", ",", "the format names no field; write one such as JobID,State%20"},
	} {
		parsed, err := parsers[c[0]](c[1])
		have := fmt.Sprint(err)
		if err == nil {
			have = render(parsed, true, "trainer")
		}
		if have != c[2] {
			t.Errorf("%.40q: want %q, have %q", c[1], c[2], have)
		}
	}
}

func TestAFieldHasExactlyItsWidth(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		name, width := rapid.String().Draw(t, "name"), rapid.IntRange(1, 40).Draw(t, "width")
		for _, c := range [][2]string{{"letters", "%%%dj "}, {"letters", "%%.%dj "}, {"names", "JobName:.%d "}, {"accounting", "JobName%%%d"}, {"accounting", "JobName%%-%d"}} {
			parsed, err := parsers[c[0]](fmt.Sprintf(c[1], width))
			if err != nil {
				t.Fatal(err)
			} else if line := render(parsed, false, name); utf8.RuneCountInString(line) != width+len(" \n") {
				t.Fatalf("%s gives %q", c[1], line)
			}
		}
	})
}

func FuzzANameAddsNoLineOrFieldAndActsOnNoTerminal(f *testing.F) {
	for _, name := range []string{"a|COMPLETED", "x\n43|FAILED", "\x1b[2J", "\u202e", "\xff"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		parsable, _ := fields.ParseAccounting("JobID,JobName")
		parsable.Parsable("|", false)
		letters, _ := fields.ParseLetters("%i|%j")
		for _, parsed := range []*table.Table[string]{parsable, letters} {
			line := strings.TrimSuffix(render(parsed, false, name), "\n")
			if strings.Count(line, "|") != 1 || strings.ContainsFunc(line, unicode.IsControl) || !utf8.ValidString(line) {
				t.Errorf("%q gives %q", name, line)
			}
		}
	})
}

func FuzzAFormatIsRefusedOrGivesOneLineForEachRow(f *testing.F) {
	for _, format := range []string{"%.18i %.9j", "%", "%%%", "JobID:.5|,JobName", "jobid%-3,reason", "\uFEFF%i\r"} {
		f.Add(format)
	}
	f.Fuzz(func(t *testing.T, format string) {
		for kind, parse := range parsers {
			parsed, err := parse(format)
			if err != nil && !strings.Contains(err.Error(), "; ") {
				t.Errorf("%s %q: %v names no remedy", kind, format, err)
			} else if err == nil && !strings.Contains(format, "\n") && strings.Count(render(parsed, false, "a", "é\n"), "\n") != 2 {
				t.Errorf("%s %q gives %q", kind, format, render(parsed, false, "a", "é\n"))
			}
		}
	})
}
