package slurmconf

import "testing"

func TestOtherFilesAreRecognisedUnderAnyName(t *testing.T) {
	for text, want := range map[string]string{
		"NodeName=n09 Feature=mig Helper=/bin/x":               "helpers.conf",
		"include /nowhere/plugstack.conf.d/*.conf":             "this file is a plugstack.conf",
		"AuthType=auth/munge\nDbdHost=db":                      "slurmdbd.conf",
		"SwitchName=s0 Nodes=n[1-4]":                           "topology.conf",
		"NodeName=n09 BasePath=/scratch":                       "job_container.conf",
		"optional /usr/lib/slurm/x.so a=b":                     "plugstack.conf",
		"Configuration data as of today\nConstrainCores = yes": "scontrol show config",
		"group users {\n}":                                     "cgconfig.conf",
		header + "gres:\n  - name: gpu":                        "YAML",
		`{"node": "n09"}`:                                      "JSON",
		"/bin/sh\n/bin/bash":                                   "no list of devices",
		"/dev/vda1 / ext4 defaults 0 1":                        "no list of devices",
	} {
		inDirectory(t, map[string]string{"cgroup.conf": text})
		wantRefusal(t, "cgroup.conf", want)
	}
}

func TestSlurmConfIsRecognisedUnderAnyName(t *testing.T) {
	for _, text := range []string{
		"# Ours.\nClusterName=c\nInclude missing.conf",
		"AuthType=auth/munge\nslurmctldhost = head",
		"AuthType=auth/munge\nClusterName=c\nNodeName=m1 Name=stray",
		`NodeName=m1 RealMemory=1000 Reason="its name=old"`,
		"NodeName=m[1-4] CPUs=4",
		"Include nodes\nInclude missing.conf",
	} {
		inDirectory(t, map[string]string{"cgroup.conf": text, "nodes": "PartitionName=all Nodes=ALL"})
		if r := mustImport(t, "cgroup.conf"); len(r.Files) != 1 || r.Files[0].Kind != Slurm {
			t.Errorf("%q was read as %v", text, r.Files)
		}
	}
}
