package slurmconf

import (
	"reflect"
	"testing"
)

func TestReadGPUs(t *testing.T) {
	inDirectory(t, map[string]string{
		"etc/slurm.conf": "NodeName=n[1-2] NodeHostname=host[7-8] Gres=gpu:1g.5gb:1,gpu:3090:1,gpu:t4:2\nNodeName=login\n",
		// Import would refuse the type of digits and the flag.
		"etc/gres.conf": "NodeName=n2 AutoDetect=NVML\nName=gpu Type=3090 File=/dev/a[0-1] Flags=new\nName=gpu Type=1g.5gb MultipleFiles=/dev/b,/dev/c\n",
	})
	want := NodeGPUs{Node: "n2", GresConf: "etc/gres.conf", Position: Position{"etc/slurm.conf", 1}, AutoDetect: "nvml", GPUs: []GPU{
		{Type: "1g.5gb", Files: []string{"/dev/b", "/dev/c"}, Instance: true}, {Type: "3090", Files: []string{"/dev/a0"}}, {Type: "t4"}, {Type: "t4"},
	}}
	for _, names := range [][2]string{{"n2", "host7"}, {"", "host8"}, {"", "n2"}} {
		if got, err := ReadGPUs("etc/slurm.conf", names[0], names[1]); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", names, got, err)
		}
	}
	if got, err := ReadGPUs("etc/slurm.conf", "", "login"); err != nil || len(got.GPUs) != 0 {
		t.Errorf("a node without Gres has %+v, %v", got, err)
	}
	for _, node := range []string{"n1", "unknown"} {
		if got, err := ReadGPUs("etc/slurm.conf", node, ""); err == nil {
			t.Errorf("the files do not tell the GPUs of %s, yet it has %+v", node, got)
		}
	}
}
