package slurmconf

import (
	"path/filepath"
	"strings"
	"testing"
)

// Every machine has these devices, so they cause no warning.
const (
	twoTypes  = "Name=gpu Type=a100 File=/dev/null,/dev/zero\nName=gpu Type=t4 File=/dev/full\n"
	a100Entry = "- name: gpu type: a100 files: [/dev/null, /dev/zero]"
	t4Entry   = "- name: gpu type: t4 files: [/dev/full]"
)

func importBoth(t *testing.T, slurmText, gresText string) (Result, error) {
	t.Helper()
	inDirectory(t, map[string]string{"s": slurmText, "g": gresText})
	return Import([]string{"s", "g"}, "n09")
}

func wantPool(t *testing.T, r Result, entries, warning string) {
	t.Helper()
	if got := strings.TrimPrefix(settingsIn(r), "gres: "); got != entries {
		t.Errorf("got  %s\nwant %s", got, entries)
	}
	if got := warningsIn(r); !strings.Contains(got, warning) || (got == "") != (warning == "") {
		t.Errorf("got warnings %q, want %q", got, warning)
	}
}

func TestPoolHasSlurmsOrderAndCounts(t *testing.T) {
	const oneType = "Name=gpu File=/dev/null,/dev/zero\n"
	const twoGPUs = "- name: gpu files: [/dev/null, /dev/zero]"
	for _, c := range []struct{ name, gres, gresConf, entries, warning string }{
		{"the same order", "gpu:a100:2,gpu:t4:1", twoTypes, a100Entry + " " + t4Entry, ""},
		{"another order", "gpu:T4,gpu:a100:2(S:0-1)", twoTypes, t4Entry + " " + a100Entry, ""},
		{"a repeated type", "gpu:a100:1,gpu:t4:1,gpu:a100:1", twoTypes, a100Entry + " " + t4Entry, ""},
		{"a type that starts with none", "gpu:t4:0,gpu:a100:2,gpu:t4:1", twoTypes, t4Entry + " " + a100Entry, ""},
		{"no types", "gpu:3", twoTypes, a100Entry + " " + t4Entry, ""},
		{"lines of one type come together", "gpu:a:2,gpu:b:1", "Name=gpu Type=a File=/dev/zero\nName=gpu Type=b File=/dev/full\nName=gpu Type=a File=/dev/null",
			"- name: gpu type: a files: [/dev/zero] - name: gpu type: a files: [/dev/null] - name: gpu type: b files: [/dev/full]", ""},
		{"lines with NodeName come last", "gpu:2", "NodeName=n09 Name=gpu File=/dev/null\nName=gpu File=/dev/zero", "- name: gpu files: [/dev/zero] - name: gpu files: [/dev/null]", ""},
		{"fewer than the files", "gpu:t4:1,gpu:a100:1", twoTypes, t4Entry + " - name: gpu type: a100 files: [/dev/null]", "g:1: the node's Gres at s:1 takes 1 of this line's 2 of gpu:a100"},
		{"a line left out passes on its flags", "gpu:t4:1", "Name=gpu Type=a100 File=/dev/null Flags=amd_gpu_env\nName=gpu Type=t4 File=/dev/full", t4Entry + " env: [rocr]", "g:1: the node's Gres at s:1 leaves no room"},
		{"no Gres", `""`, twoTypes, "", "g:2: the node's Gres at s:1 leaves no room"},
		{"no line for a node without Gres", `""`, "AutoDetect=nvml\nNodeName=m1 Name=gpu", "", ""},
		{"no gres.conf", "gpu:2,a:3", "", "- name: a count: 3", "s:1: gpu is left out"},
		{"no_consume", "gpu:no_consume:2,bw:lustre:no_consume:4G", oneType, twoGPUs + " - name: bw type: lustre count: 4294967296", "s:1: bw:lustre has no_consume"},
		{"longer units", "a:2KB,b:2kib", "Name=a", "- name: a count: 2000 - name: b count: 2048", ""},
		{"a higher count", "a:4", "Name=a Count=2", "- name: a count: 4", "g:1: the Gres at s:1 has 4 of a and gres.conf only 2"},
		{"a lower count", "a:1", "Name=a Count=2", "- name: a count: 1", "takes 1 of this line's 2 of a"},
		{"shares only in slurm.conf", "gpu:t4:1,gpu:a100:2,shard:12", twoTypes, t4Entry + " " + a100Entry + " - name: shard files: [/dev/full, /dev/null, /dev/zero] count: 12", ""},
		{"shares of the GPUs that are kept", "gpu:1,shard:4", oneType, "- name: gpu files: [/dev/null] - name: shard files: [/dev/null] count: 4", "takes 1"},
		{"shares without Count", "gpu:2,mps:300", oneType + "Name=mps File=/dev/null Count=100\nName=mps File=/dev/zero",
			twoGPUs + " - name: mps files: [/dev/null] count: 100 - name: mps files: [/dev/zero] count: 200", "g:3: the line has no Count, so it has 200 from the Gres at s:1; add Count=200"},
		{"detected types", "gpu:t4:1,gpu:a100:2,shard:6", "AutoDetect=nvml",
			"- name: gpu type: t4 detect: true match: t4 - name: gpu type: a100 detect: true match: a100 - name: shard detect: true match: nvidia count: 6", ""},
		{"detected by name", "gpu:2", "AutoDetect=nvidia", "- name: gpu detect: true match: nvidia", "g:1: Slurm numbers these GPUs by the names"},
		{"listed and detected", "gpu:a:1,gpu:t4:1", "AutoDetect=full\nName=gpu Type=t4 File=/dev/full", t4Entry + " - name: gpu type: a detect: true match: a", "listed and detected GPUs together"},
		{"AutoDetect outranks the types", "gpu:a100:2,gpu:t4:1", "AutoDetect=full\n" + twoTypes, t4Entry + " " + a100Entry, "g:1: Slurm numbers these GPUs by their PCI addresses"},
		{"names are sorted as numbers", "gpu:2", "AutoDetect=nvidia\nName=gpu File=/dev/a[10,9]", "- name: gpu files: [/dev/a9, /dev/a10] env: [cuda]", "not devices"},
		{"Links tell the PCI order", "gpu:2", "AutoDetect=full\nName=gpu File=/dev/null Links=0,-1\nName=gpu File=/dev/zero Links=-1,0", "- name: gpu files: [/dev/zero] - name: gpu files: [/dev/null]", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			r, err := importBoth(t, "NodeName=n09 Gres="+c.gres, c.gresConf)
			if err != nil {
				t.Fatal(err)
			}
			wantPool(t, r, c.entries, c.warning)
		})
	}
}

func TestDisagreementsAreRefused(t *testing.T) {
	for gres, want := range map[string]string{
		"gpu:a100:3":                    "it gives the node 3 of gpu:a100, but gres.conf has 2 (g:1 has 2 of gpu:a100, g:2 has 1 of gpu:t4)",
		"gpu:v100:1":                    "1 of gpu:v100, but gres.conf has 0",
		"gpu:3,mps:300":                 "300 of mps, but gres.conf has 100",
		"gpu:a100:2,gpu:1":              "with and without a type",
		"gpu:3,shard:2":                 "less than one share for each of 3 devices",
		"gpu:3,shard:a100:8,shard:t4:4": "shard has several types",
		"gpu:a:b:1":                     "not a resource",
		"gpu:2(S:0":                     "not a resource",
		"gpu:a100:2, gpu:t4:1":          "is not a setting",
		"a:64P,a:64P":                   "counts up to",
		"none:1":                        "rename it",
		"gpu:3\nNodeName=n09 Gres=a":    "is also at s:1",
	} {
		r, err := importBoth(t, "NodeName=n09 Gres="+gres, twoTypes+"Name=mps Count=100")
		if err == nil || !strings.HasPrefix(err.Error(), "s:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %q and error %v, want %q", gres, r.YAML, err, want)
		}
	}
}

func TestTheNodesGresIsFound(t *testing.T) {
	const gres = " Gres=gpu:t4:1,gpu:a100:2\n"
	for name, c := range map[string]struct {
		files map[string]string
		// warning is empty if the Gres is found.
		warning string
	}{
		"among other lines":   {files: map[string]string{"slurm.conf": sampleSlurm}},
		"in the last default": {files: map[string]string{"slurm.conf": "Include gone\nNodeName=DEFAULT Gres=a\nnodename=default" + gres + "NodeName=DEFAULT CPUs=2\nNodeName=n09\nNodeName=DEFAULT Gres=b"}},
		"in nested includes": {files: map[string]string{
			"slurm.conf": "ClusterName=Lab\nInclude d/%c.conf\nNodeName=n09", "d/lab.conf": "Include d/nodes.conf", "d/nodes.conf": "NodeName=DEFAULT" + gres}},
		"in a copy": {files: map[string]string{"slurm.conf": "ClusterName=c\nInclude /nowhere/slurm/d/nodes.conf", "d/nodes.conf": "NodeName=n09" + gres}},
		"in parts that the shell names too": {files: map[string]string{
			"slurm.conf": "ClusterName=c\nInclude a.conf\nNodeName=DEFAULT" + gres + "Include z.conf", "a.conf": "AuthType=x\nInclude gone", "z.conf": "NodeName=n09"}},
		"another node":             {map[string]string{"slurm.conf": "NodeName=n9" + gres}, `slurm.conf: the pool keeps the order and the counts of gres.conf, which may not be Slurm's, because no NodeName line matches node "n09"`},
		"only a missing include":   {map[string]string{"slurm.conf": "Include nodes"}, "may come from this Include: read nodes: no such file"},
		"a default may be missing": {map[string]string{"slurm.conf": "NodeName=DEFAULT" + gres + "Include gone\nNodeName=n09"}, "slurm.conf:2: the pool keeps"},
		"a broken range":           {map[string]string{"slurm.conf": "NodeName=n[08-11" + gres}, "do not pair up"},
	} {
		t.Run(name, func(t *testing.T) {
			c.files["gres.conf"] = twoTypes
			inDirectory(t, c.files)
			paths, _ := filepath.Glob("*.conf")
			if r := mustImport(t, paths...); c.warning == "" {
				wantPool(t, r, t4Entry+" "+a100Entry, "")
			} else {
				wantPool(t, r, a100Entry+" "+t4Entry, c.warning)
			}
		})
	}
}
