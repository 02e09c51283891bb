// Package logging sends the manager's log to the journal, or to a file.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

const backlog = 4096

type line struct {
	time    time.Time
	level   slog.Level
	message string
	fields  map[string]string
	// If flushed is set, this is no log line, but a marker that is closed when it reaches the
	// front of the queue.
	flushed chan struct{}
}

type sink struct {
	lines   chan line
	dropped atomic.Int64
	least   slog.Level
}

type handler struct {
	sink  *sink
	attrs []slog.Attr
}

// New returns a logger that never blocks its caller, because a stalled journal must not
// stall a kill. If standard error goes to the journal, the logger writes there, with each
// attribute as a STEPMGR_ field. Otherwise it writes to fallback, and with quiet it writes
// only warnings and errors. flush waits briefly for the queued lines to be written.
func New(fallback io.Writer, quiet bool) (log *slog.Logger, flush func()) {
	s := &sink{lines: make(chan line, backlog)}
	toJournal, _ := journal.StderrIsJournalStream()
	if quiet && !toJournal {
		s.least = slog.LevelWarn
	}
	go s.drain(toJournal, fallback)
	return slog.New(handler{sink: s}), func() {
		flushed := make(chan struct{})
		s.offer(line{flushed: flushed})
		select {
		case <-flushed:
		case <-time.After(time.Second):
		}
	}
}

func (s *sink) offer(l line) {
	select {
	case s.lines <- l:
	default:
		s.dropped.Add(1)
	}
}

func (s *sink) drain(toJournal bool, fallback io.Writer) {
	for l := range s.lines {
		if l.flushed != nil {
			close(l.flushed)
			continue
		}
		if dropped := s.dropped.Swap(0); dropped > 0 {
			l.message += fmt.Sprintf(" (%d other log lines were dropped)", dropped)
		}
		if !toJournal || journal.Send(l.message, priority(l.level), l.fields) != nil {
			fmt.Fprintf(fallback, "%s %s %s\n", l.time.UTC().Format(time.RFC3339), l.level, l.message)
		}
	}
}

func priority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	}
	return journal.PriInfo
}

func (h handler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.sink.least }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.sink, slices.Concat(h.attrs, attrs)}
}

func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) Handle(_ context.Context, record slog.Record) error {
	l := line{time: record.Time, level: record.Level, message: record.Message, fields: map[string]string{"SYSLOG_IDENTIFIER": "stepmgr"}}
	record.AddAttrs(h.attrs...)
	record.Attrs(func(attr slog.Attr) bool {
		switch attr.Key {
		case "error":
			l.message += ": " + attr.Value.String()
		case "step_id":
			l.message = attr.Value.String() + ": " + l.message
		}
		l.fields["STEPMGR_"+strings.ToUpper(attr.Key)] = safetext.Line(attr.Value.String())
		return true
	})
	l.message = safetext.Line(l.message)
	h.sink.offer(l)
	return nil
}
