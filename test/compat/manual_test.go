package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/internal/config"
)

// These tests read the manual's tables. In the release and in the checkout alike,
// the tests of the packages config and bus keep those tables equal to the code.

func TestConfigurationKeysStay(t *testing.T) {
	row := regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\| `(.*?)` \\|")
	rows := row.FindAllStringSubmatch(readManual(t, releasedSource(t), "configuration.md"), -1)
	if len(rows) == 0 {
		t.Fatal("the release's manual lists no keys")
	}
	for _, cells := range rows {
		setting := cells[1] + ": " + cells[2]
		if _, err := config.Parse([]byte(setting)); err != nil {
			t.Errorf("%q is no longer accepted: %v", setting, err)
		}
	}
}

func TestDBusMembersStay(t *testing.T) {
	before, now := busMembers(readManual(t, releasedSource(t), "dbus.md")), busMembers(readManual(t, checkout, "dbus.md"))
	if !slices.Contains(before, "Manager methods: GetJob(s id) → (o path)") {
		t.Fatalf("the release's manual was not understood: it seems to have only %q", before)
	}
	for _, member := range before {
		if !slices.Contains(now, member) {
			t.Errorf("docs/dbus.md has lost or changed %s", member)
		}
	}
}

// busMembers lists the paths, methods, signals, properties, options and errors of
// the D-Bus page, each with its signature and after its heading.
func busMembers(page string) (members []string) {
	code := regexp.MustCompile("`([^`]+)`")
	heading := ""
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "##") {
			heading = strings.Trim(line, "# \n")
		} else if strings.HasPrefix(line, "| `") {
			for _, match := range code.FindAllStringSubmatch(strings.Split(line, "|")[1], -1) {
				members = append(members, heading+": "+match[1])
			}
		}
	}
	return members
}
