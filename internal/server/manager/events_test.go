package manager

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSubscribersGetEveryEventInOrderAndOnlyWhatTheyMaySee(t *testing.T) {
	var m Manager
	m.events.publish(api.Event{ID: "before anyone listened"})
	owner, other := m.Subscribe(Caller{UID: 1001}), m.Subscribe(Caller{UID: 1002})
	for i := range backlogEvents {
		m.events.publish(api.Event{ID: strconv.Itoa(i), Record: api.Record{UID: 1001, Command: []string{"secret"}}})
	}
	for i := range backlogEvents {
		for sub, words := range map[*Subscription]int{owner: 1, other: 0} {
			if event, err := sub.Next(t.Context()); err != nil || event.ID != strconv.Itoa(i) || len(event.Record.Command) != words {
				t.Fatalf("event %d for user %d is %+v (%v)", i, sub.caller.UID, event, err)
			}
		}
	}
}

func TestASubscriberThatFallsBehindIsDroppedAlone(t *testing.T) {
	for name, c := range map[string]struct{ events, commandBytes int }{
		"by count": {backlogEvents + 1, 0},
		"by size":  {backlogBytes/(32<<10) + 1, 32 << 10},
	} {
		var m Manager
		slow, quick := m.Subscribe(Caller{}), m.Subscribe(Caller{})
		record := api.Record{Command: []string{strings.Repeat("x", c.commandBytes)}}
		for range c.events {
			m.events.publish(api.Event{Record: record})
			if _, err := quick.Next(t.Context()); err != nil {
				t.Fatalf("%s: the quick one got %v", name, err)
			}
		}
		if _, err := slow.Next(t.Context()); api.CodeOf(err) != api.TooMany || slow.at != nil {
			t.Errorf("%s: the slow one got %v", name, err)
		}
	}
}
