package slurmconf

import (
	"strings"
	"testing"
)

func TestGresConf(t *testing.T) {
	for _, c := range []struct {
		name, text, entries, warning string
		findings                     []string
	}{
		{"a device that exists", "Name=GPU File=/dev/null CPUs=0-3 Flags=explicit,No_GPU_Env", "- name: gpu files: [/dev/null] env: []", "", []string{
			"f:1 Name=GPU carried-over", "f:1 CPUs=0-3 obsolete", "f:1 Flags=explicit without-effect", "f:1 Flags=No_GPU_Env carried-over",
		}},
		{"missing devices", "Name=gpu File=/dev/a[08-10]", "- name: gpu files: [/dev/a08, /dev/a09, /dev/a10]", "f:1: /dev/a08 and 2 more are not devices", nil},
		{"parts of one GPU", "Name=gpu Type=1g.5gb MultipleFiles=/dev/null,/dev/zero\nName=gpu Count=1 MultipleFiles=/dev/null,/dev/full",
			"- name: gpu type: 1g.5gb multiple_files: [/dev/null, /dev/zero] - name: gpu multiple_files: [/dev/null, /dev/full]", "f:2: the node has GPUs of several types", nil},
		{"one type in two spellings", "Name=gpu Type=t4 File=/dev/null\nName=gpu Type=T4 File=/dev/zero", "- name: gpu type: t4 files: [/dev/null] - name: gpu type: T4 files: [/dev/zero]", "", nil},
		{"lines with and without NodeName", "NodeName=n09 Name=gpu File=/dev/null\nName=gpu File=/dev/zero", "- name: gpu files: [/dev/null] - name: gpu files: [/dev/zero]", "give slurm.conf too", nil},
		{"shares of every GPU", "Name=shard Count=8\nName=gpu File=/dev/null,/dev/zero",
			"- name: shard files: [/dev/null, /dev/zero] count: 8 - name: gpu files: [/dev/null, /dev/zero]", "", []string{"f:1 Count=8 carried-over"}},
		{"uneven shares", "Name=mps Count=101 File=/dev/null,/dev/zero", "- name: mps files: [/dev/null, /dev/zero] count: 100", "", []string{"f:1 Count=101 different"}},
		{"shares without a count", "Name=mps File=/dev/null", "- name: mps files: [/dev/null] count: 1", "", []string{"f:1 Name=mps different"}},
		{"shares of a part", "Name=shard Count=4 MultipleFiles=/dev/null,/dev/zero", "- name: shard multiple_files: [/dev/null, /dev/zero]", "", []string{"f:1 Count=4 different"}},
		{"shares of nothing", "Name=mps Count=100", "", "f:1: mps is left out", nil},
		{"counted", "Name=a\nName=b Count=0\nName=gpu Count=2 Count=4g Flags=CountOnly", "- name: a count: 1 - name: gpu count: 4294967296", "", []string{
			"f:2 Count=0 without-effect", "f:3 Count=2 without-effect", "f:3 Count=4g carried-over",
		}},
		{"text stays text", `Name=null Type=1.5 File="/dev/a: {b}"`, `- name: "null" type: "1.5" files: ['/dev/a: {b}']`, "not a device", nil},
		{"variables pass to later lines and to shares", "Name=shard Count=2\nName=gpu File=/dev/null Flags=amd_gpu_env,opencl_env\nName=gpu File=/dev/zero",
			"- name: shard files: [/dev/null, /dev/zero] count: 2 env: [rocr, opencl] - name: gpu files: [/dev/null] env: [rocr, opencl] - name: gpu files: [/dev/zero] env: [rocr, opencl]", "", nil},
		{"flags outrank AutoDetect", "AutoDetect=rsmi\nName=gpu File=/dev/null Flags=nvidia_gpu_env", "- name: gpu files: [/dev/null] env: [cuda]", "", []string{"f:1 AutoDetect=rsmi different"}},
		{"AutoDetect tells the vendor", "AutoDetect=oneapi\nName=gpu File=/dev/null", "- name: gpu files: [/dev/null] env: [ze]", "", nil},
		{"variables of no GPU", "Name=a Flags=nvidia_gpu_env", "- name: a count: 1", "", []string{"f:1 Flags=nvidia_gpu_env without-effect"}},
		{"only detected", "AutoDetect=nvml", "- name: gpu detect: true match: nvidia", "f:1: no line says whether this node has GPUs", []string{"f:1 AutoDetect=nvml carried-over"}},
		{"any vendor, with shares", "AutoDetect=full\nName=shard Count=8", "- name: shard detect: true count: 8 - name: gpu detect: true", "if it has none, remove", nil},
		{"detected by type", "Name=gpu Type=t4 Count=2 Flags=env_uuid\nAutoDetect=nvml", "- name: gpu type: t4 detect: true match: t4 uuids: true", "", []string{"f:1 Count=2 different"}},
		{"two types of AMD's", "AutoDetect=rsmi\nName=gpu Type=mi100\nName=gpu Type=mi210", "- name: gpu type: mi100 detect: true match: amd", "f:3: these GPUs are left out", nil},
		{"MIG instances", "AutoDetect=nvml\nName=gpu Type=1g.5gb", "", "f:2: these GPUs are left out", nil},
		{"Intel's cards", "AutoDetect=oneapi", "", "f:1: Slurm detects this node's GPUs", []string{"f:1 AutoDetect=oneapi different"}},
		{"not detected here", "NodeName=n09 AutoDetect=off\nAutoDetect=nvml", "", "", []string{"f:1 AutoDetect=off without-effect", "f:2 AutoDetect=nvml without-effect"}},
		{"a huge range of nodes", "NodeName=n[00-99999999999] Name=a\nNodeName=n9 Name=b Type=1", "- name: a count: 1", "", []string{"f:2 Type=1 without-effect"}},
		{"no line for this node", "Name=a\nNodeName=m[1-4] Name=b", "- name: a count: 1", `f:2: no NodeName line matches node "n09"`, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := importText(t, c.text)
			if got := strings.TrimPrefix(settingsIn(r), "gres: "); got != c.entries {
				t.Errorf("got  %s\nwant %s", got, c.entries)
			}
			if got := warningsIn(r); !strings.Contains(got, c.warning) || (got == "") != (c.warning == "") {
				t.Errorf("got warnings %q, want %q", got, c.warning)
			}
			wantFindings(t, r, c.findings...)
		})
	}
}
