package queue

import (
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
)

// forecastSteps bounds the starts and the ends that one forecast plays through.
const forecastSteps = 300

// Forecast returns when the first of some pending jobs starts, if every job runs to its time
// limit and no other is submitted. It is nil if the limits do not tell, or if that is far off.
func (q *Queue) Forecast(now job.Instant, jobs Jobs) *time.Time {
	p := q.newPass(now, q.ledger.Clone())
	for steps := 0; steps < forecastSteps; steps += max(1, len(p.starts)) {
		p.run()
		for _, start := range p.starts {
			if start.Submission == jobs.Submission && jobs.Indices.Has(start.Index) {
				return new(p.now.Wall.Truncate(time.Second))
			}
		}
		if len(p.starts) > 0 {
			continue // The shell, too, looks again after each start.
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
