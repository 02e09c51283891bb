package doctor

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/migrate/slurmconf"
)

// compareGPUs takes each side as words, one for each GPU. "+" joins the devices of
// one GPU, and "?" is a GPU without any. The device "link" is n0, and "gone" is missing.
func compareGPUs(autoDetect, slurm, pool string) gpuComparison {
	c := gpuComparison{
		slurm: slurmconf.NodeGPUs{AutoDetect: autoDetect},
		cards: []gres.Card{
			{Vendor: api.NVIDIA, Path: "n10"}, {Vendor: api.NVIDIA, Path: "n0"}, {Vendor: api.NVIDIA, Path: "n2"},
			{Vendor: api.AMD, Path: "render", OtherPaths: []string{"card"}},
		},
		identify: func(path string) (string, bool) { return strings.Replace(path, "link", "n0", 1), path != "gone" },
	}
	files := func(word string) []string {
		return strings.FieldsFunc(word, func(r rune) bool { return r == '+' || r == '?' })
	}
	for _, word := range strings.Fields(slurm) {
		c.slurm.GPUs = append(c.slurm.GPUs, slurmconf.GPU{Files: files(word)})
	}
	c.pool.Resources = []api.Resource{{Name: "licence"}}
	for index, word := range strings.Fields(pool) {
		if word == "gone" {
			c.pool.Faults = append(c.pool.Faults, gres.Fault{Name: "gpu", Err: fs.ErrNotExist})
			continue
		}
		r := api.Resource{Name: "gpu", Index: index}
		for _, path := range files(word) {
			r.Devices = append(r.Devices, api.Device{Path: path})
		}
		c.pool.Resources = append(c.pool.Resources, r)
	}
	return c
}

func TestGPUOrder(t *testing.T) {
	const agrees, unknown Code = "agrees", "unknown"
	for name, c := range map[string]struct {
		autoDetect, slurm, pool string
		want                    Code
	}{
		"the same":                     {"", "n2 n0", "n2 n0", agrees},
		"swapped":                      {"", "n2 n0", "n0 n2", SlurmGPUOrder},
		"another path":                 {"", "n2 n0", "n2 link", agrees},
		"another device of the card":   {"", "card", "render", agrees},
		"more at the end":              {"", "n0", "n0 n2", agrees},
		"more at the start":            {"", "n0", "n2 n0", SlurmGPUOrder},
		"fewer":                        {"", "n0 n2", "n0", SlurmGPUMissing},
		"fewer and wrong":              {"", "n0 n2", "n2", SlurmGPUOrder},
		"no pool":                      {"", "n0", "", SlurmGPUMissing},
		"none in Slurm":                {"", "", "n0", agrees},
		"instances":                    {"", "n0+a n0+b", "a+n0 n0+b", agrees},
		"swapped instances":            {"", "n0+a n0+b", "n0+b n0+a", SlurmGPUOrder},
		"Slurm's device is missing":    {"", "gone n0", "n0 n2", unknown},
		"the pool's device is missing": {"", "n2 n0", "gone n2", unknown},
		"Slurm only counts":            {"", "? ? ?", "n0 n2 n10", unknown},
		"the pool only counts":         {"", "n0", "?", unknown},
		"detected":                     {"nvml", "? ? ?", "n10 n0 n2", agrees},
		"not in PCI order":             {"nvml", "? ? ?", "n0 n2 n10", SlurmGPUOrder},
		"some are detected":            {"nvml", "? ?", "n2 n0", unknown},
		"detected instances":           {"nvml", "? ? ?", "n0+a n0+b n2", unknown},
		"listed, in PCI order":         {"nvml", "n0 n10", "n10 n0", agrees},
		"listed, without the library":  {"nvml", "n0 n10", "n0 n10", agrees},
		"listed, in neither order":     {"nvml", "n10 n0", "n0 n10", SlurmGPUOrder},
		"by name":                      {"nvidia", "? ? ?", "n0 n2 n10", agrees},
		"not by name":                  {"nvidia", "? ? ?", "n10 n0 n2", SlurmGPUOrder},
		"another vendor":               {"rsmi", "n0 n2", "n2 n0", unknown},
	} {
		t.Run(name, func(t *testing.T) {
			o, known := compareGPUs(c.autoDetect, c.slurm, c.pool).judge()
			if known != (c.want != unknown) {
				t.Errorf("known is %v: %+v", known, o)
			}
			if c.want == agrees || c.want == unknown {
				expectCodes(t, o.findings)
			} else {
				expectCodes(t, o.findings, c.want)
			}
		})
	}
}

func TestFixSpellsOutADetectedOrder(t *testing.T) {
	o, _ := compareGPUs("nvml", "? ? ?", "n0 n2 n10").judge()
	if len(o.findings) != 1 || !strings.Contains(o.findings[0].Fix, "as n10, n0, n2") {
		t.Errorf("have %+v", o)
	}
}
