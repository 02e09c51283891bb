package cgroup

import "testing"

func TestParseIOLimits(t *testing.T) {
	const refused = "refused"
	for text, want := range map[string]string{
		"": "",
		"8:16 rbps=max wbps=4096 riops=max wiops=max\n7:0 riops=2": "7:0 riops=2; 8:16 wbps=4096",
		"8:0 rbps=10;8:0 wbps=20":                                  "8:0 rbps=10 wbps=20",
		"8:0 rbps=0":                                               "",
		"8:0":                                                      refused,
		"sda rbps=2":                                               refused,
		"8:0 bps=2":                                                refused,
		"8:0 rbps=1":                                               refused,
		"8:0 rbps=2 rbps=3":                                        refused,
		"8:0 riops=4294967295":                                     refused,
	} {
		limits, err := ParseIOLimits(text)
		if (err != nil) != (want == refused) || (err == nil && limits.String() != want) {
			t.Errorf("%q: want %q, have %q, %v", text, want, limits, err)
		}
	}
}

func TestLesserIOLimits(t *testing.T) {
	step, _ := ParseIOLimits("8:0 rbps=10 wbps=99")
	job, _ := ParseIOLimits("8:0 wbps=20 riops=5; 7:0 rbps=3")
	if got := step.Lesser(job).String(); got != "7:0 rbps=3; 8:0 rbps=10 wbps=20 riops=5" || step.String() != "8:0 rbps=10 wbps=99" {
		t.Errorf("have %s from %s", got, step)
	}
}
