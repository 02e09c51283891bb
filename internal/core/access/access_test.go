package access

import (
	"reflect"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

const root, alice, bob = 0, 1001, 1002

func TestOnlyTheUserAndRootMayAct(t *testing.T) {
	for _, c := range []struct {
		caller, user uint32
		want         api.Code
	}{
		{alice, alice, ""}, {root, alice, ""}, {root, root, ""}, {bob, alice, api.AccessDenied}, {alice, root, api.AccessDenied},
	} {
		caller := Caller{UID: c.caller}
		for action, err := range map[string]error{
			"use":     caller.MayUse(api.Record{UID: c.user}),
			"control": caller.MayControl("42", c.user, "stop its clock"),
			"resume":  caller.MayResume("42", &c.user),
		} {
			if api.CodeOf(err) != c.want {
				t.Errorf("may user %d %s what is user %d's? %v", c.caller, action, c.user, err)
			}
		}
	}
	if err := (Caller{UID: bob}).MayResume("42", nil); err != nil {
		t.Errorf("a step that is not suspended: %v", err)
	}
}

func TestRedactHidesWhatIsPrivateAndLeavesTheOriginal(t *testing.T) {
	whole := func() api.Record {
		return api.Record{
			ID: "42.0", UID: alice, Command: []string{"secret"}, Error: new("secret"), Stragglers: 1, StragglerSample: []api.Process{{PID: 1}},
			Stuck: &api.StuckReport{Step: "42.0", Tasks: []api.StuckTask{{PID: 1}}}, OOM: &api.OOM{Kills: 2, Victims: []api.Process{{PID: 1}}},
		}
	}
	public := api.Record{ID: "42.0", UID: alice, Stragglers: 1, Stuck: &api.StuckReport{Step: "42.0"}, OOM: &api.OOM{Kills: 2}}
	for caller, want := range map[uint32]api.Record{root: whole(), alice: whole(), bob: public} {
		record := whole()
		if have := (Caller{UID: caller}).Redact(record); !reflect.DeepEqual(have, want) {
			t.Errorf("user %d sees %+v", caller, have)
		}
		if !reflect.DeepEqual(record, whole()) {
			t.Errorf("redacting for user %d has changed the original", caller)
		}
	}
}
