package hold

import (
	"slices"
	"strings"
	"testing"
)

func TestSearchPrefixes(t *testing.T) {
	for _, c := range []struct {
		command   string
		env, want []string
	}{
		{"x", []string{"MANPATH=/m", "PATH=/a:/b", "PATH=/later"}, []string{"/a/", "/b/"}},
		{"x", []string{"PATH=:/a:"}, []string{"./", "/a/", "./"}},
		{"x", []string{"PATH="}, []string{"./"}},
		{"x", nil, []string{"/usr/local/sbin/", "/usr/local/bin/", "/usr/sbin/", "/usr/bin/", "/sbin/", "/bin/"}},
		{"bin/x", []string{"PATH=/a"}, []string{""}},
		{"", []string{"PATH=/a"}, []string{""}},
	} {
		if got := SearchPrefixes(c.command, c.env); !slices.Equal(got, c.want) {
			t.Errorf("%q with %q: want %q, have %q", c.command, c.env, c.want, got)
		}
	}
}

func TestPlanGrowsWithTheSumOfCommandAndPath(t *testing.T) {
	const size = 10000
	spec := Spec{Tasks: 1, Argv: []string{strings.Repeat("x", size)}, Env: []string{"PATH=" + strings.Repeat(":", size)}, Detach: &Detach{Files: []Files{{}}}}
	if length := len(EncodePlan(spec, 0)); length > 10*size || length != len(EncodePlan(spec, 1<<30)) {
		t.Errorf("the plan takes %d bytes at one address and %d at another", length, len(EncodePlan(spec, 1<<30)))
	}
}
