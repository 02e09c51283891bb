package version

import (
	"runtime/debug"
	"testing"
)

func TestVersionFromTheBuild(t *testing.T) {
	for recorded, want := range map[string]string{
		"v0.2.0": "0.2.0",
		"v0.2.1-0.20260102030405-9aa92850c1de+dirty": "0.2.1-0.20260102030405-9aa92850c1de+dirty",
		"(devel)": "devel",
		"":        "devel",
	} {
		if got := fromBuild(&debug.BuildInfo{Main: debug.Module{Version: recorded}}); got != want {
			t.Errorf("%q: want %q, have %q", recorded, want, got)
		}
	}
	if got := fromBuild(nil); got != "devel" {
		t.Errorf("without build information: have %q", got)
	}
}
