package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDoubtfulValuesAreAcceptedWithAWarning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stepmgr.yaml")
	for text, want := range map[string]string{
		"history: {max_bytes: 1073741824}":                     "history.max_bytes: 1073741824 has no unit, so it is read as MiB",
		"history: {max_age: 6M}":                               "history.max_age: 6M is read as minutes",
		"memory: {max_ram_percent: 0.9}":                       "memory.max_ram_percent: 0.9 is a percentage, not a fraction; write 90 if",
		"users: [{name: alice, ceilings: {mem: 8589934592}}]":  "users: alice: ceilings.mem: 8589934592 has no unit",
		"memory: {max_ram_percent: 1%, node_memory: 2000000}":  "",
		"per_user: {mem: unlimited, pids: max, time: 2 weeks}": "",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		c, err := LoadFiles(path, true)
		if err != nil || len(c.Warnings) != min(1, len(want)) || (want != "" && !strings.HasPrefix(c.Warnings[0], path+": "+want)) {
			t.Errorf("%s: want %q, have %q, %v", text, want, c.Warnings, err)
		}
	}
}
