package slurmconf

import "testing"

func TestOtherFilesAreRecognisedUnderAnyName(t *testing.T) {
	for text, want := range map[string]string{
		"# Ours.\nClusterName=c\nInclude missing.conf":         "cgroup.conf:2: this file is a slurm.conf",
		"AuthType=auth/munge\nslurmctldhost = head":            "cgroup.conf:2: this file is a slurm.conf",
		"NodeName=m1 CPUs=4 RealMemory=1000 Gres=gpu:2":        "this file is a slurm.conf",
		"NodeName=m[1-4] CPUs=4":                               "this file is a slurm.conf",
		"Include nodes":                                        "nodes:1: this file is a slurm.conf",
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
		inDirectory(t, map[string]string{"cgroup.conf": text, "nodes": "PartitionName=all Nodes=ALL"})
		wantRefusal(t, "cgroup.conf", want)
	}
}
