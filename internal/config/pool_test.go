package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPool(t *testing.T) {
	c, err := Parse([]byte(`gres:
  - {name: gpu, Type: a100, files: "/dev/nvidia[0,2-3]"}
  - name: gpu
    multiple_files: [/dev/a, /dev/b]
  - {name: bw, count: 2K}
`))
	const want = "[{gpu a100 [/dev/nvidia0 /dev/nvidia2 /dev/nvidia3] [] 0} {gpu  [] [/dev/a /dev/b] 0} {bw  [] [] 2048}]"
	if got := fmt.Sprint(c.Gres); err != nil || got != want {
		t.Errorf("have %s, %v", got, err)
	}
}

func TestListsAreRefusedByItemAndKey(t *testing.T) {
	for text, phrase := range map[string]string{
		"gres: gpu":                                                "this takes a list",
		"gres: {name: gpu}":                                        "gres is not a section",
		"gres: [{files: /dev/a}]":                                  "item 1 has no name",
		"gres: [{name: gpu}]":                                      "there is none of gpu",
		"gres: [{name: gpu, file: /dev/a}]":                        `item 1: unknown key "file"`,
		"gres: [{name: a b, count: 1}]":                            "cannot be asked for",
		"gres: [{name: a, type: 100, count: 1}]":                   "taken for a count",
		"gres: [{name: a, files: dev/a}]":                          "not an absolute path",
		`gres: [{name: a, files: "/dev/a[0-999999999]"}]`:          "more than 1024",
		"gres: [{name: a, files: [/dev/a, /dev/a]}]":               "listed twice",
		"gres: [{name: a, files: [/dev/a, /dev/b], count: 3}]":     "spread evenly",
		"gres: [{name: a, files: /a, multiple_files: /b}]":         "only one of the two",
		"users: [{name: a, ceilings: {mem: lots}}]":                "users: item 1: ceilings.mem:",
		"users: [{name: a}, {name: a}]":                            "listed twice",
		"{defaults.mem: 2G, per_user.mem: 1G}":                     "defaults.mem is above the ceiling",
		"{defaults.cpus: 2, users: [{name: a, ceilings.cpus: 1}]}": "users: a: defaults.cpus is above",
		"memory: {ram_percent: 0}":                                 "0%",
		"memory: {swap_percent: nan}":                              "not a percentage",
		"memory: {constrain_ram: no, constrain_swap: no}":          "always enforced",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q: want %q, have %v", text, phrase, err)
		}
	}
}

func TestAUsersKeysReplaceOnlyThoseKeys(t *testing.T) {
	c, err := Parse([]byte("users: [{name: alice, ceilings: {mem: 0, cpus: 8}}]\nper_user: {mem: 1G, cpus: 2, pids: 9}"))
	hers, his := c.PolicyFor("alice", "1001").Ceilings, c.PolicyFor("bob", "1002").Ceilings
	if err != nil || hers.MemoryBytes != nil || *hers.CPUs != 8 || *hers.Pids != 9 || *his.MemoryBytes != 1<<30 || *his.CPUs != 2 {
		t.Errorf("have %+v and %+v, %v", hers, his, err)
	}
}

func TestLoadRefusesWhatIsNoDeviceAndWarnsOfWhatIsMissing(t *testing.T) {
	load := func(file string) (Config, error) {
		path := filepath.Join(t.TempDir(), "stepmgr.yaml")
		if err := os.WriteFile(path, []byte("gres: [{name: gpu, files: "+file+"}]"), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load(path, true)
	}
	if _, err := load("/etc/passwd"); err == nil || !strings.Contains(err.Error(), "/etc/passwd is not a device") {
		t.Errorf("a plain file: %v", err)
	}
	if c, err := load("/dev/absent"); err != nil || !strings.Contains(fmt.Sprint(c.Warnings), "/dev/absent") {
		t.Errorf("a missing file: %v, %v", c.Warnings, err)
	}
}
