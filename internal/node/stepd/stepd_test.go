package stepd

import "testing"

func TestParseTitle(t *testing.T) {
	for title, want := range map[string]string{
		"slurmstepd: [7.batch]\x00\x00": "7 batch", "slurmstepd: [7.extern stepmgr]": "7 extern", "slurmstepd: [7.0+1]": "7 0",
		"slurmstepd: [7.4294967294]": "7 4294967294", "/usr/sbin/slurmstepd\x00infinity": " ",
	} {
		if job, step, _ := parseTitle(title); job+" "+step != want {
			t.Errorf("%q: want %q, have %q and %q", title, want, job, step)
		}
	}
}

func TestParseStatus(t *testing.T) {
	got := parseStatus("Name:\tState: R\nState:\tD (disk sleep)\nPPid:\t9\nUid:\t0\t5\t0\t5\nSigPnd:\t0000000000000000\nShdPnd:\t0000000000004100\n")
	if want := (status{state: "D", parent: 9, root: true}); got != want {
		t.Errorf("want %+v, have %+v", want, got)
	}
	if got := parseStatus("Uid:\t5\t0\t0\t0\nShdPnd:\t0000000000004000\n"); got.root {
		t.Errorf("have %+v", got)
	}
}
