package explain

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestEscapesAreNamedWithTheirRemedy(t *testing.T) {
	pane, login := api.Escape{PID: 7, Comm: "ba\x1bsh", Cgroup: "/user.slice/tmux-spawn-1.scope"}, api.Escape{PID: 8, Comm: "sudo", Cgroup: "/user.slice/session-c1.scope"}
	for _, c := range []struct {
		record api.Record
		want   []string
	}{
		{api.Record{Escapes: 1, Escaped: []api.Escape{pane}}, []string{"1 process left", "sh[7] to /user.slice/tmux-spawn-1.scope", "does not end with the step", "--contain"}},
		{api.Record{Escapes: 9, Escaped: []api.Escape{login}, Limits: api.Limits{Contain: new(true)}}, []string{"9 processes left", "…", "was killed", "stepmgr-stay"}},
		{api.Record{Escapes: 1, Escaped: []api.Escape{pane}, Limits: api.Limits{Contain: new(true)}, Unenforced: []string{"escaped-processes"}}, []string{"does not end with the step"}},
	} {
		c.record.State = api.Completed
		var account Account
		account.escapes(c.record)
		for _, text := range []string{strings.Join(News(c.record), "\n"), strings.Join(append(account.Explanation, account.Next...), "\n")} {
			for _, phrase := range c.want {
				if !strings.Contains(text, phrase) || strings.Contains(text, "\x1b") {
					t.Errorf("want %q, and no control character, in %q", phrase, text)
				}
			}
		}
	}
}
