package manager

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
)

// eventBacklog is how far a subscriber may fall behind. The manager waits for none.
const eventBacklog = 8192

// A Subscription receives events in order.
type Subscription struct {
	manager *Manager
	caller  Caller
	events  chan *api.Event
}

// Subscribe begins to queue events for a caller.
func (m *Manager) Subscribe(c Caller) *Subscription {
	sub := &Subscription{manager: m, caller: c, events: make(chan *api.Event, eventBacklog)}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.subscribers[sub] = struct{}{}
	return sub
}

// Next waits for an event. The error is TooMany once the subscriber has fallen
// so far behind that events were dropped.
func (sub *Subscription) Next(ctx context.Context) (api.Event, error) {
	select {
	case shared, open := <-sub.events:
		if !open {
			return api.Event{}, api.Errorf(api.TooMany, "events were dropped, as more than %d went unread; subscribe again, and list the steps to catch up", eventBacklog)
		}
		event := *shared
		event.Record = sub.caller.redact(event.Record)
		return event, nil
	case <-ctx.Done():
		return api.Event{}, ctx.Err()
	}
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	sub.manager.mu.Lock()
	defer sub.manager.mu.Unlock()
	delete(sub.manager.subscribers, sub)
}

// publish queues an event for every subscriber. m.mu must be held.
func (m *Manager) publish(kind api.EventType, s *step) {
	event := &api.Event{Type: kind, Time: wallClock(), ID: s.Record.ID, Record: s.view()}
	if kind == api.EventJobNew || kind == api.EventJobFinished {
		event.ID = s.Record.Job
	}
	for sub := range m.subscribers {
		select {
		case sub.events <- event:
		default:
			close(sub.events)
			delete(m.subscribers, sub)
		}
	}
}
