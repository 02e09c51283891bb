package slurmconf

import "testing"

func TestCgroupConf(t *testing.T) {
	const unconstrained = "memory: constrain_swap: false"
	for _, c := range []struct {
		name, text, settings string
		findings             []string
	}{
		{"nothing constrained", "ConstrainCores=yes\nAllowedRAMSpace=0\nMinRAMSpace=64", unconstrained, []string{
			"f:1 ConstrainCores=yes carried-over", "f:2 AllowedRAMSpace=0 without-effect", "f:3 MinRAMSpace=64 without-effect",
			"f ConstrainRAMSpace=no different", "f ConstrainDevices=no different",
		}},
		{"disabled", "ConstrainRAMSpace=yes\nCgroupPlugin=disabled", unconstrained, []string{
			"f:1 ConstrainRAMSpace=yes different", "f:2 CgroupPlugin=disabled different",
		}},
		{"RAM only, with headroom", "constrainramspace=TRUE\nAllowedRamSpace=110.00\nAllowedSwapSpace=5",
			"memory: constrain_ram: true constrain_swap: false ram_percent: 110 min_ram: 30M max_ram_percent: 100", []string{
				"f:2 AllowedRamSpace=110.00 different", "f:3 AllowedSwapSpace=5 without-effect", "f MinRAMSpace=30 carried-over",
			}},
		{"swap only", "ConstrainSwapSpace=1\nAllowedRAMSpace=50\nAllowedSwapSpace=20\nMaxSwapPercent=0",
			"memory: constrain_ram: false constrain_swap: true swap_percent: 20 min_ram: 30M max_ram_percent: 100 max_swap_percent: 0", []string{
				"f ConstrainRAMSpace=no different", "f:2 AllowedRAMSpace=50 without-effect", "f:3 AllowedSwapSpace=20 different",
			}},
		{"both, with no swap", "ConstrainSwapSpace=yes\nConstrainRAMSpace=yes\nMinRAMSpace=0",
			"memory: constrain_ram: true constrain_swap: true ram_percent: 100 swap_percent: 0 min_ram: 0M max_ram_percent: 100 max_swap_percent: 100",
			[]string{"f AllowedSwapSpace=0 different"}},
		{"the last duplicate", "ConstrainRAMSpace=yes\nConstrainRAMSpace=down", unconstrained, []string{
			"f:1 ConstrainRAMSpace=yes without-effect", "f:2 ConstrainRAMSpace=down different",
		}},
		{"old keys", "TaskAffinity=yes\nConstrainKmemSpace=yes\nMemorySwappiness=0\nJobCgroupParams=a=1\\#2 # cut", unconstrained, []string{
			"f:1 TaskAffinity=yes obsolete", "f:2 ConstrainKmemSpace=yes obsolete", "f:3 MemorySwappiness=0 without-effect", "f:4 JobCgroupParams=a=1#2 obsolete",
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := importText(t, c.text)
			if got := settingsIn(r); got != c.settings {
				t.Errorf("got  %s\nwant %s", got, c.settings)
			}
			wantFindings(t, r, c.findings...)
		})
	}
}
