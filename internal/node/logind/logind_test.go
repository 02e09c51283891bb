package logind

import "testing"

func TestWhoseSessionsAreKilled(t *testing.T) {
	for _, c := range []struct {
		policy killPolicy
		user   string
		want   bool
	}{
		{killPolicy{}, "alice", false},
		{killPolicy{enabled: true}, "alice", true},
		{killPolicy{enabled: true}, "root", false},
		{killPolicy{enabled: true, excluded: []string{"alice"}}, "alice", false},
		{killPolicy{enabled: true, excluded: []string{"alice"}}, "root", true},
		{killPolicy{only: []string{"alice"}}, "alice", true},
		{killPolicy{enabled: true, only: []string{"alice"}}, "bob", false},
	} {
		if got := c.policy.kills(c.user); got != c.want {
			t.Errorf("%+v for %s: want %v, have %v", c.policy, c.user, c.want, got)
		}
	}
}
