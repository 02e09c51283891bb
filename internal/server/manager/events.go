package manager

import (
	"context"
	"log/slog"
	"sync"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A subscriber that falls further behind than this is dropped. The manager never waits for a
// subscriber.
const (
	backlogEvents = 8192
	backlogBytes  = 32 << 20
)

// A broadcaster keeps one linked list of events for all subscribers. Each subscriber holds only
// its position, so the list keeps only what the slowest subscriber has not read.
type broadcaster struct {
	mu          sync.Mutex
	last        *link
	subscribers map[*Subscription]struct{}
}

type link struct {
	// events and bytes are the totals of all earlier links. event and next are set once ready
	// is closed.
	events, bytes int
	ready         chan struct{}
	event         api.Event
	next          *link
}

// A Subscription receives events in order.
type Subscription struct {
	from   *broadcaster
	caller Caller
	// at is nil once events were dropped. It is guarded by from.mu.
	at *link
}

// Subscribe begins to keep events for a caller.
func (m *Manager) Subscribe(c Caller) *Subscription {
	b := &m.events
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.last == nil {
		b.last, b.subscribers = &link{ready: make(chan struct{})}, map[*Subscription]struct{}{}
	}
	sub := &Subscription{b, c, b.last}
	b.subscribers[sub] = struct{}{}
	return sub
}

// Next waits for an event. The error is TooMany once the subscriber has fallen
// so far behind that events were dropped.
func (sub *Subscription) Next(ctx context.Context) (api.Event, error) {
	sub.from.mu.Lock()
	at := sub.at
	sub.from.mu.Unlock()
	if at == nil {
		return api.Event{}, api.Errorf(api.TooMany, "events were dropped, as more than %d, or %d MiB, went unread; subscribe again, and list the steps to catch up", backlogEvents, backlogBytes>>20)
	}
	select {
	case <-at.ready:
	case <-ctx.Done():
		return api.Event{}, ctx.Err()
	}
	sub.from.mu.Lock()
	defer sub.from.mu.Unlock()
	if sub.at != nil {
		sub.at = at.next
	}
	event := at.event
	event.Record = sub.caller.Redact(event.Record)
	return event, nil
}

// Close ends the subscription.
func (sub *Subscription) Close() {
	sub.from.mu.Lock()
	defer sub.from.mu.Unlock()
	sub.at = nil
	delete(sub.from.subscribers, sub)
}

func (b *broadcaster) publish(event api.Event) {
	size := 1<<10 + 8*len(event.Record.Pids)
	for _, arg := range event.Record.Command {
		size += 16 + len(arg)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	filled := b.last
	if filled == nil {
		return
	}
	b.last = &link{events: filled.events + 1, bytes: filled.bytes + size, ready: make(chan struct{})}
	filled.event, filled.next = event, b.last
	close(filled.ready)
	for sub := range b.subscribers {
		if b.last.events-sub.at.events > backlogEvents || b.last.bytes-sub.at.bytes > backlogBytes {
			sub.at = nil
			delete(b.subscribers, sub)
		}
	}
}

func logEvent(log *slog.Logger, event api.Event) {
	switch r := event.Record; {
	case event.Type == api.EventStepNew:
		log.Info("started")
	case event.Type == api.EventStepFinished:
		log.Info(explain.Outcome(r), "state", string(r.State))
	case event.Type == api.EventStepStuck:
		log.Error(explain.Stuck(r), "state", string(api.Stuck))
	case event.Type == api.EventMemoryPressure:
		log.Warn(explain.Pressure(r))
	case event.Type == api.EventOutOfMemory && r.Ending != nil && r.Ending.Cause == api.EndPressure:
		log.Warn(explain.Pressure(r) + "; killed, as pressure.action is kill")
	case event.Type == api.EventOutOfMemory:
		log.Warn(explain.OOM(r))
	}
}
