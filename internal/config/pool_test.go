package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

func TestPool(t *testing.T) {
	c, err := Parse([]byte(`gres:
  - {name: gpu, Type: a100, files: "/dev/nvidia[0,2-3]"}
  - name: gpu
    multiple_files: [/dev/a, /dev/b]
  - {name: bw, count: 2K}
  - {name: gpu, detect: true, match: amd, env: [rocr, HIP], uuids: no}
  - {name: shard, detect: yes, count: 8, env: []}
  - {name: accel, files: /dev/c, env: cuda}
  - {name: fpga, files: /dev/d, jobs_only: true}
  - {name: mps, detect: true, jobs_only: yes}
  - {name: seat, count: 1, jobs_only: false}
`))
	want := []gres.Entry{
		{Name: "gpu", Type: "a100", Files: []string{"/dev/nvidia0", "/dev/nvidia2", "/dev/nvidia3"}},
		{Name: "gpu", MultipleFiles: []string{"/dev/a", "/dev/b"}},
		{Name: "bw", Count: 2048},
		{Name: "gpu", Detect: true, Match: "amd", Env: []gres.Runtime{gres.ROCr, gres.HIP}, UUIDs: new(false)},
		{Name: "shard", Detect: true, Count: 8, Env: []gres.Runtime{}},
		{Name: "accel", Files: []string{"/dev/c"}, Env: []gres.Runtime{gres.CUDA}},
		{Name: "fpga", Files: []string{"/dev/d"}, JobsOnly: true},
		{Name: "mps", Detect: true, JobsOnly: true},
		{Name: "seat", Count: 1},
	}
	if err != nil || !reflect.DeepEqual(c.Gres, want) {
		t.Errorf("have %+v, %v", c.Gres, err)
	}
}

func TestCeilingsAreReadAgainstThePool(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stepmgr.yaml")
	text := `gres: [{name: gpu, type: 16g, files: /dev/null}, {name: bw, count: 8K}]
per_user: {gres: "gpu:16g,bw:2k"}
users: [{name: alice, ceilings: {gres: "gpus:2"}}]`
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	c, err := Load(path, true)
	if err != nil {
		t.Fatal(err)
	}
	if got := *c.PolicyFor("bob").Ceilings.Gres; got != "gpu:16g:1,bw:2048" {
		t.Errorf("have the ceiling %s", got)
	}
	if len(c.Warnings) != 1 || !strings.Contains(c.Warnings[0], "gpus:2 limits nothing") {
		t.Errorf("have the warnings %q", c.Warnings)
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
		"gres: [{name: gpu, detect: true, files: /a}]":             "detect finds the files itself",
		"gres: [{name: gpu, detect: false}]":                       "there is none of gpu",
		"gres: [{name: gpu, detect: nvml}]":                        "neither true nor false",
		"gres: [{name: gpu, files: /a, match: amd}]":               "among detected cards",
		"gres: [{name: gpu, detect: true, env: [rocm]}]":           `"rocm" is not one of cuda rocr hip`,
		"gres: [{name: gpu, count: 1, env: cuda}]":                 "are for devices",
		"gres: [{name: gpu, count: 1, jobs_only: true}]":           "jobs_only is for devices",
		"gres: [{name: gpu, files: /a, jobs_only: users}]":         "neither true nor false",
		`per_user.gres: "bw:1k,bw:2k"`:                             "asked for twice",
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

func TestWarningsThatNeedTheCards(t *testing.T) {
	a100 := []gres.Card{{Vendor: "nvidia", Model: "NVIDIA A100", Path: "/dev/null"}}
	for _, c := range []struct {
		ceiling, want string
		cards         []gres.Card
	}{
		{"gpu:1", "", a100},
		{"gpu:nvidia_a100:0", "", a100},
		{"gpu:a100:1", "the ceiling gpu:a100:1 limits nothing", a100},
		{"gpu:a100:1", "remove the entry on a node without GPUs", nil},
	} {
		settings, err := Parse([]byte("gres: [{name: gpu, detect: true}]\nper_user: {gres: '" + c.ceiling + "'}"))
		if err != nil {
			t.Fatal(err)
		}
		settings.WarnOfCards(gres.Survey(settings.Gres, cgroup.StatDevice, c.cards...))
		if have := strings.Join(settings.Warnings, "\n"); !strings.Contains(have, c.want) || len(settings.Warnings) != min(len(c.want), 1) {
			t.Errorf("%s: have %q", c.ceiling, have)
		}
	}
}
