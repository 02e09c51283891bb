package main

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/internal/config"
)

const samplePath = "../../packaging/stepmgr.yaml"

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestSampleExplainsEveryKey(t *testing.T) {
	var keys []string
	for _, s := range parseSample(read(t, samplePath)) {
		if keys = append(keys, s.key); s.meaning == "" {
			t.Errorf("%s is not explained", s.key)
		}
	}
	if slices.Sort(keys); !slices.Equal(keys, config.Keys()) {
		t.Errorf("%s has\n%v, and package config\n%v", samplePath, keys, config.Keys())
	}
}

func TestSampleShowsTheDefaults(t *testing.T) {
	sample := read(t, samplePath)
	if active := regexp.MustCompile(`(?m)^[^#\n].*`).FindString(sample); active != "" {
		t.Errorf("%q is not commented out", active)
	}
	for _, text := range []string{sample, strings.ReplaceAll(sample, "\n#", "\n")} {
		got, err := config.Parse([]byte(text))
		if got.Source = nil; err != nil || !reflect.DeepEqual(got, config.Default()) {
			t.Errorf("want %+v, have %+v, %v", config.Default(), got, err)
		}
	}
}

func TestPages(t *testing.T) {
	dir := t.TempDir()
	if err := generate(samplePath, dir, "1.2.3"); err != nil {
		t.Fatal(err)
	}
	for file, want := range map[string]string{
		"stepmgr.1":             `"stepmgr 1.2.3"`,
		"stepmgr-run.1":         `\fB\-n, \-\-ntasks\fR \fITASKS\fR`,
		"stepmgr-job-create.1":  `\fB\-\-owner\fR \fIUSER\fR`,
		"stepmgr-job-finish.1":  `\fB\-\-exit\fR \fIN\fR`,
		"stepmgr-submit.1":      `\fB\-\-signal\fR \fISIG@D\fR`,
		"stepmgr-queue.1":       `\-\-json`,
		"stepmgr-queue-pause.1": "REASON",
		"stepmgr.yaml.5":        "\\fBdefaults.grace\\fR\nTime from SIGTERM",
		"completion.zsh":        "#compdef stepmgr",
	} {
		if !strings.Contains(read(t, filepath.Join(dir, file)), want) {
			t.Errorf("%s lacks %q", file, want)
		}
	}
	if strings.Contains(read(t, filepath.Join(dir, "stepmgr-daemon.1")), `\-\-on\-demand`) {
		t.Error("a hidden flag is shown")
	}
	if strings.Contains(read(t, filepath.Join(dir, "stepmgr.1")), "completion") {
		t.Error("cobra's own command has a page")
	}
}

func TestEscape(t *testing.T) {
	if got, want := escape(".a\n.b 'c' -\\"), "\\&.a\n\\&.b \\(aqc\\(aq \\-\\e"; got != want {
		t.Errorf("want %q, have %q", want, got)
	}
}
