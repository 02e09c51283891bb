package output

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestPatternsAreReplaced(t *testing.T) {
	plain := api.Record{Job: "42", Command: []string{"/usr/bin/python3", "train.py"}}
	member := api.Record{Job: "42_7", Name: "sweep", Array: &api.Array{ID: "42", Index: new(7)}}
	for _, c := range []struct {
		record        api.Record
		pattern, want string
	}{
		{plain, "out", "out"},
		{plain, "%u/%x-%j.%t", "alice/python3-42.3"},
		{plain, "%A_%a", "42_4294967294"},
		{member, "%x/%j/%A_%a", "sweep/42_7/42_7"},
		{member, "%4a %04A %2t %1A %6j %8x", "0007 0042 03 42 42_7 sweep"},
		{member, "%99a %99999999999999999999999a", "0000000007 0000000007"},
		{api.Record{Job: "u12"}, "%5j", "u12"},
		{plain, "100%% %%j %%%j", "100% %j %42"},
		{plain, "%q %4q %é %4%j 5% %4", "%q %4q %é %442 5% %4"},
		{plain, "%", "%"},
		{api.Record{Job: "1", Name: "%j"}, "%x", "%j"},
	} {
		values := Values{Record: c.record, Rank: 3, User: func() string { return "alice" }}
		if got := values.Expand(c.pattern); got != c.want {
			t.Errorf("%q gives %q, want %q", c.pattern, got, c.want)
		}
	}
}

func TestANameIsOnePartOfAPath(t *testing.T) {
	for name, want := range map[string]string{
		"": "_", ".": "_", "..": "_.", "../../.bashrc": "_._.._.bashrc", "/etc/passwd": "_etc_passwd", "-rf": "_rf",
		"a\nb\x1b[0m\xff": "a_b_[0m_", "größe 2": "größe 2", strings.Repeat("é", 128): strings.Repeat("é", 64),
	} {
		if got := (Values{Record: api.Record{Name: name}}).Expand("%x"); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}
