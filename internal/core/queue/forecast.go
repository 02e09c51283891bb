package queue

import (
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// forecastWork bounds the pass.work of one forecast, because anyone may ask for a forecast,
// and all jobs wait while it is computed.
const forecastWork = 1_500_000

// Forecast returns when the first of some pending jobs will start, if every job runs to its
// time limit and no other job is submitted. It returns nil if the time limits allow no
// estimate, or if computing it would take too long.
func (q *Queue) Forecast(now job.Instant, jobs Jobs) *time.Time {
	p := q.newPass(now, q.ledger.Clone())
	if !slices.ContainsFunc(jobs.within(jobs.Indices), func(part *Part) bool { return part.Stage == Pending && !part.Held }) || jobs.awaitsOthers() {
		return nil
	}
	for p.work < forecastWork {
		p.countLedgerScan()
		p.run()
		for _, start := range p.starts {
			if start.Submission == jobs.Submission && jobs.Indices.Has(start.Index) {
				return new(p.now.Wall.Truncate(time.Second))
			}
		}
		if len(p.starts) > 0 {
			continue // The shell also makes another pass after each start.
		}
		var next time.Duration
		if ends := p.ledger.Ends(); len(ends) > 0 {
			next = max(ends[0], p.now.Mono)
		}
		if begin := p.now.Mono + jobs.Begin.Sub(p.now.Wall); jobs.Begin.After(p.now.Wall) && (next == 0 || begin < next) {
			next = begin
		}
		if next == 0 {
			return nil
		}
		p.now = job.Instant{Mono: next, Wall: p.now.Wall.Add(next - p.now.Mono)}
		for _, key := range p.ledger.Expire(next) {
			if s, _ := q.locate(api.Target{Key: key}); s != nil {
				p.running[s]--
			}
		}
	}
	return nil
}
