package spank

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestATaskGetsTheStepsVariablesForItsOwnCards(t *testing.T) {
	long := strings.NewReplacer("CUDA=", "CUDA_VISIBLE_DEVICES=", "ROCR=", "ROCR_VISIBLE_DEVICES=", "HIP=", "HIP_VISIBLE_DEVICES=", "ZE=", "ZE_AFFINITY_MASK=")
	short := strings.NewReplacer("_VISIBLE_DEVICES", "", "_AFFINITY_MASK", "", "unsetenv ", "-", "setenv ", "", "\n", " ")
	cards := func(vendor, first, second string) []api.Resource {
		return []api.Resource{{Index: 1, Vendor: vendor, UUID: first}, {Index: 3, Vendor: vendor, UUID: second}}
	}
	nvidia, amd, unknown := cards(api.NVIDIA, "GPU-a", "GPU-b"), cards(api.AMD, "", ""), cards("", "", "")
	for _, c := range []struct {
		name              string
		given             []api.Resource
		step, slurm, want string
		oldPlugin         bool
	}{
		{"only the vendor's", nvidia, "CUDA=0,1", "CUDA=1,3 ROCR=1,3 ZE=1,3 HIP=7", "CUDA=0,1 -ROCR -HIP -ZE", false},
		{"bound to one", nvidia, "CUDA=GPU-a,GPU-b", "CUDA=3", "CUDA=GPU-b", false},
		{"bound by UUID", nvidia, "CUDA=0,1", "CUDA=GPU-b", "CUDA=1", false},
		{"another job's UUID", nvidia, "CUDA=0,1", "CUDA=GPU-z", "CUDA=0,1", false},
		{"counted", nvidia, "CUDA=1,2 CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA=1", "CUDA=1 CUDA_DEVICE_ORDER=PCI_BUS_ID", false},
		{"MIG", cards(api.NVIDIA, "", ""), "CUDA=0,1", "CUDA=MIG-a,MIG-b ROCR=MIG-a,MIG-b", "-ROCR", false},
		{"filters that stack", amd, "ROCR=1,2 HIP=0,1", "CUDA=3 ROCR=3 HIP=1", "-CUDA ROCR=2 HIP=0", false},
		{"an unknown vendor", unknown, "CUDA=0,1 ROCR=0,1", "ZE=3 HIP=7", "-HIP ZE=1", false},
		{"the pool sets none", nvidia, "nil", "CUDA=1,3 HIP=7 ROCR=GPU-a", "CUDA=0,1", false},
		{"no GPU", nil, "", "CUDA=0 ROCR=GPU-a HIP=", "-CUDA -ROCR", false},
		{"a plugin that cannot unset", nvidia, "CUDA=0,1", "CUDA=3 ROCR=3 HIP=7", "CUDA=1 ROCR=1", true},
	} {
		step := api.Record{Gres: c.given}
		if c.step != "nil" {
			step.GPUEnvironment = strings.Fields(long.Replace(c.step))
		}
		variables := map[string]string{}
		for entry := range strings.FieldsSeq(long.Replace(c.slurm)) {
			name, value, _ := strings.Cut(entry, "=")
			variables[name] = value
		}
		var reply strings.Builder
		Callback{Items: Items{CanUnset: !c.oldPlugin}, Reply: &reply}.orderVariables(step, func(name string) string { return variables[name] })
		if got := strings.TrimSpace(short.Replace(reply.String())); got != c.want {
			t.Errorf("%s: want %q, have %q", c.name, c.want, got)
		}
	}
}
