package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func wantConfig(t *testing.T, text string, want Config) {
	t.Helper()
	got, err := Parse([]byte(text))
	if got.Source = nil; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%q: want %+v, have %+v, %v", text, want, got, err)
	}
}

func TestEachKeySetsItsField(t *testing.T) {
	want := Default()
	want.Placement, want.Group, want.MoveProcesses = PlacementDirect, "hpc users", true
	want.Grace, want.StuckAfter, want.StartTimeout, want.SuspendTimeout = 0, 2*time.Minute, 45*time.Second, 500*time.Millisecond
	want.StepsPerUser, want.HistoryMaxAge, want.HistoryMaxRecords = 7, 48*time.Hour, 1000
	const text = `placement: direct
group: hpc users
direct: {move_processes: yes}
defaults:
  grace: 0
  stuck_after: 2m # a comment
timeouts: {start: 45s, suspend: "500ms"}
per_user.steps: 7
history: {max_age: 2d, max_records: 1_000}
`
	for _, saved := range []string{text, strings.ReplaceAll(text, " ", "\u00a0"), "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
		wantConfig(t, saved, want)
	}
}

func TestAPortAloneStaysOnLoopback(t *testing.T) {
	for written, address := range map[string]string{"9464": "127.0.0.1:9464", ":9464": "127.0.0.1:9464", "0.0.0.0:9464": "0.0.0.0:9464", "[::1]:9464": "[::1]:9464"} {
		want := Default()
		want.MetricsListen = address
		wantConfig(t, `metrics.listen: "`+written+`"`, want)
	}
}

func TestNothingSetGivesTheDefaults(t *testing.T) {
	for _, text := range []string{"", "# a comment\n", "---\n", "defaults:\n#  grace: 1s\n"} {
		wantConfig(t, text, Default())
	}
}

func TestRefusalsNameTheKey(t *testing.T) {
	for text, phrase := range map[string]string{
		"plaecment: auto":             `unknown key "plaecment"`,
		"defaults: {graze: 1s}":       "use one of defaults.contain, defaults.cpus, defaults.delegate, defaults.grace, defaults.mem,",
		"placement:":                  "placement has no value",
		"defaults: 5":                 "defaults is a section",
		"placement: maybe":            `placement: "maybe"`,
		"group: [a, b]":               "group: ",
		"direct: {move_processes: 2}": "direct.move_processes: ",
		"defaults: {grace: 10}":       `defaults.grace: "10" is not a duration`,
		"timeouts: {start: 1ms}":      "write 1s or more",
		"per_user: {steps: 0}":        "per_user.steps: ",
		"per_user: {steps: 1.5}":      "per_user.steps: ",
		"group: a\ngroup: b":          "already defined",
		"defaults:\n\tgrace: 1s":      "indented with spaces",
		"placement = auto":            "not a YAML mapping",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: want %q, have %v", text, phrase, err)
		}
	}
}

func TestLoad(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stepmgr.yaml")
	if got, err := Load(path, false); err != nil || !reflect.DeepEqual(got, Default()) {
		t.Errorf("without an optional file: %+v, %v", got, err)
	}
	if _, err := Load(path, true); err == nil {
		t.Error("a required file may be missing")
	}
	if err := os.WriteFile(path, []byte("x: 1"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path, false); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("the error does not name the file: %v", err)
	}
}

func TestManualHasEveryKeyAndDefault(t *testing.T) {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	var keys []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([a-z_.]+)` \\| `(.*?)` \\|").FindAllStringSubmatch(string(page), -1) {
		keys = append(keys, row[1])
		wantConfig(t, row[1]+": "+row[2], Default())
	}
	if slices.Sort(keys); !slices.Equal(keys, Keys()) {
		t.Errorf("docs/configuration.md has\n%v, and the code\n%v", keys, Keys())
	}
}
