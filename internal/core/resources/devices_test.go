package resources

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

func TestGresIsReadAsMeantOrRefusedWithItsCause(t *testing.T) {
	pool := gres.Survey([]gres.Entry{
		{Name: "gpu", Type: "rtx4090", Files: []string{"/dev/null"}}, {Name: "gpu", Type: "16g", Files: []string{"/dev/zero"}}, {Name: "bw", Count: 4096},
	}, cgroup.StatDevice)
	for text, want := range map[string]string{
		"gpu:16g":     "given /dev/zero",
		"gpu:16g,gpu": "given /dev/null /dev/zero",
		"gpu:32g":     "gpu:32g:1: the node has only bw, gpu:16g, gpu:rtx4090",
		"gpu:4090":    "it has gpu:16g:1, gpu:rtx4090:1",
		"gpu:0.5":     "a count is a whole number",
		"2":           "a number needs a name",
		"gpu:0,1":     "gpu@0,gpu@1",
		"gpu@2":       "the node has only gpu@0, gpu@1",
		"bw:1k,bw:2k": "asked for twice",
	} {
		request, err := NewRequest(api.Limits{Gres: &text}, NewJob, true, Policy{Memory: limits.ExactMemory(), StuckAfter: 1e9}, Node{Pool: pool})
		var given []api.Resource
		if err == nil {
			given, err = new(Ledger).assignGres(Claim{Request: request})
		}
		got := "given"
		for _, r := range given {
			got += " " + r.Devices[0].Path
		}
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: want %q, have %q", text, want, got)
		}
	}
}
