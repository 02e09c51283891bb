// Package metrics serves a manager's state to Prometheus.
//
// It writes the text format itself. The daemon and the command line are one binary, and a
// client library's initialisation would slow down every command.
package metrics

import (
	"context"
	"log/slog"
	"sync"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// An Exporter is safe for concurrent use.
type Exporter struct {
	log    *slog.Logger
	mode   string
	live   func(context.Context) []api.Record
	queue  queueReader
	totals totals

	// mu guards endpoint, which is nil while the exporter is off.
	mu       sync.Mutex
	endpoint *endpoint
}

// reader is the caller on whose behalf the exporter queries the manager. It can be root,
// because the metrics hold only what the manager shows to every user.
var reader = manager.Caller{}

// New returns an Exporter that counts a manager's events, and serves nothing
// until Listen is called. Call it before the manager's Recover, to count the
// steps that ended while no manager ran.
func New(m *manager.Manager, log *slog.Logger) *Exporter {
	e := &Exporter{log: log, mode: m.Mode(), queue: m, live: func(ctx context.Context) (records []api.Record) {
		// List fails only if the visitor does, or the scraper has left.
		_ = m.List(ctx, reader, api.Filter{States: startedStates()}, func(r api.Record) error {
			// A slow scraper keeps these records in memory, so copy only the fields that are needed.
			records = append(records, api.Record{ID: r.ID, Job: r.Job, Step: r.Step, UID: r.UID, State: r.State, Limits: r.Limits, Usage: r.Usage})
			return nil
		})
		return records
	}}
	go e.follow(m, m.Subscribe(reader))
	return e
}

// follow counts events for as long as the process lives.
func (e *Exporter) follow(m *manager.Manager, events *manager.Subscription) {
	for {
		event, err := events.Next(context.Background())
		if err == nil {
			e.totals.count(event)
			continue
		}
		e.log.Warn("the metrics' counters have missed events", "error", err)
		events.Close()
		events = m.Subscribe(reader)
		e.totals.forgetAllBut(m.Live(reader))
	}
}
