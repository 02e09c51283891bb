package bus

import (
	"encoding/xml"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/oomd"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// wantRows compares the code in the first column of the tables under some
// headings. A property is followed by its second column.
func wantRows(t *testing.T, want []string, headings ...string) {
	t.Helper()
	var got []string
	heading := ""
	for line := range strings.Lines(readFile(t, "../../../docs/dbus.md")) {
		if line[0] == '#' {
			heading = strings.Trim(line, "# \n")
		} else if strings.HasPrefix(line, "| `") && slices.Contains(headings, heading) {
			cells := strings.Split(line, "|")
			for _, code := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(cells[1], -1) {
				if strings.Contains(strings.ToLower(heading), "properties") {
					code[1] += " " + strings.Trim(cells[2], "` ")
				}
				got = append(got, code[1])
			}
		}
	}
	for _, row := range want {
		if !slices.Contains(got, row) {
			t.Errorf("docs/dbus.md lacks `%s` under %q", row, headings)
		}
	}
	for _, row := range got {
		if !slices.Contains(want, row) {
			t.Errorf("docs/dbus.md has `%s` under %q, and the code does not", row, headings)
		}
	}
}

// introspected returns an object's own interface, as a caller learns it.
func introspected(t *testing.T, path dbus.ObjectPath) introspect.Interface {
	t.Helper()
	o, err := objectAt(path)
	if err != nil {
		t.Fatal(err)
	}
	reply, err := introspectObject(&call{object: o})
	var node introspect.Node
	if err != nil || xml.Unmarshal([]byte(reply[0].(string)), &node) != nil {
		t.Fatalf("%v, %v", reply, err)
	}
	return node.Interfaces[len(node.Interfaces)-1]
}

func prototype(name string, args []introspect.Arg) string {
	var in, out []string
	for _, a := range args {
		if a.Direction == "out" {
			out = append(out, a.Type+" "+a.Name)
		} else {
			in = append(in, a.Type+" "+a.Name)
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%s(%s) → (%s)", name, strings.Join(in, ", "), strings.Join(out, ", ")), " → ()")
}

func TestManualMatchesIntrospection(t *testing.T) {
	for path, under := range map[dbus.ObjectPath]struct{ members, properties []string }{
		managerPath:    {[]string{"Manager methods", "Signals"}, []string{"Manager properties"}},
		pathOf("42"):   {[]string{"Job and Step methods"}, []string{"Job properties", "Properties of both"}},
		pathOf("42.0"): {[]string{"Job and Step methods"}, []string{"Step properties", "Properties of both"}},
	} {
		var members, properties []string
		own := introspected(t, path)
		for _, m := range own.Methods {
			members = append(members, prototype(m.Name, m.Args))
		}
		for _, s := range own.Signals {
			members = append(members, prototype(s.Name, s.Args))
		}
		for _, p := range own.Properties {
			properties = append(properties, p.Type+" "+p.Name+" "+p.Annotations[0].Value)
		}
		wantRows(t, members, under.members...)
		wantRows(t, properties, under.properties...)
	}
}

func optionsByMethod() map[string]options {
	return map[string]options{
		"CreateJob":   jobOptions(new(api.JobSpec)),
		"StartStep":   stepOptions(new(api.StepSpec)),
		"Submit":      submitOptions(new(api.Submission)),
		"Enclose":     encloseOptions(new(api.Enclosure)),
		"Update":      updateOptions(new(api.Amendment), new(bool)),
		"Requeue":     requeueOptions(new(api.Filter), new(api.Limits)),
		"Cancel":      cancelOptions(new(cancelSettings)),
		"Wait":        waitOptions(new(time.Duration)),
		"ListPending": listPendingOptions(new(api.Filter)),
	}
}

func TestManualMatchesOptions(t *testing.T) {
	rows := func(o options) (rows []string) {
		for key, option := range o {
			rows = append(rows, option.signature+" "+key)
		}
		return rows
	}
	wantRows(t, rows(limitOptions(new(api.Limits), new(bool))), "Limit options")
	for name, o := range optionsByMethod() {
		want, headings := rows(o), []string{name + " options"}
		if _, takesLimits := o["MemoryMax"]; takesLimits {
			headings = append(headings, "Limit options")
		}
		// The manual names these exceptions in words.
		switch name {
		case "Submit":
			want, headings = append(want, "s Name", "b Patterns"), append(headings, "StartStep options")
		case "Requeue":
			want = append(want, "b BestEffort")
		}
		wantRows(t, want, headings...)
	}
}

func TestManualMatchesSignalDetails(t *testing.T) {
	oom := &api.OOM{Kills: 1, Cause: new(oomd.JobLimit), LimitBytes: new(uint64(1))}
	everything := neverRan("7")
	everything.Name, everything.Pending, everything.Array = "sweep", new(api.Wait), new(api.Array)
	everything.ExitCode, everything.Signal, everything.OOM = new(0), new(9), oom
	var rows []string
	for key, value := range details(everything) {
		rows = append(rows, value.Signature().String()+" "+key)
	}
	wantRows(t, rows, "Signal details")
}

func TestManualMatchesErrors(t *testing.T) {
	var codes []string
	for _, constant := range regexp.MustCompile(`Code += "(\w+)"`).FindAllStringSubmatch(readFile(t, "../../../api/errors.go"), -1) {
		codes = append(codes, constant[1])
	}
	wantRows(t, codes, "Errors")
}
