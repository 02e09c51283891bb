package store

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// longHistory has one record for each minute until now. Half of them are the steps
// of one job. The oldest hundred are the only ones of their job, user and state.
func longHistory(b *testing.B, records int) *node {
	n := newNode(b)
	for i := range records {
		step := ended(rand.Text(), time.Duration(records-i)*time.Minute)
		r := &step.Record
		step.Began, r.Job = time.Duration(i+1), fmt.Sprint(i)
		if i < 100 {
			step.JobKey, r.Job, r.Step, r.UID, r.State = "old", "old", fmt.Sprint(i), 1001, api.Timeout
		} else if i%2 == 0 {
			step.JobKey, r.Job, r.Step = "long", "long", fmt.Sprint(i)
		}
		if n.Archive(step); i%5000 == 0 {
			n.settle()
		}
	}
	n.settle()
	return n
}

// BenchmarkTenTimesTheRecords reports how much longer the same answer takes from
// 100,000 records than from 10,000. Run it with -benchtime 200x.
func BenchmarkTenTimesTheRecords(b *testing.B) {
	nodes := []*node{longHistory(b, 10_000), longHistory(b, 100_000)}
	scan := func(filter api.Filter, least int) func(*node) bool {
		return func(n *node) bool { return len(n.past(filter)) >= least }
	}
	for _, query := range []struct {
		name    string
		answers func(*node) bool
	}{
		{"since", scan(api.Filter{Since: time.Now().Add(-2 * time.Hour)}, 100)},
		{"job", scan(api.Filter{Job: "old"}, 100)},
		{"user", scan(api.Filter{UID: new(uint32(1001))}, 100)},
		{"state", scan(api.Filter{States: []api.State{api.Timeout}}, 100)},
		{"list-all", scan(api.Filter{Since: time.Now().Add(-2 * time.Hour), Last: 1000}, 100)},
		{"step", func(n *node) bool {
			past, _ := n.Step(b.Context(), "long", "200")
			return past != nil
		}},
	} {
		b.Run(query.name, func(b *testing.B) {
			var took [2][]time.Duration
			for b.Loop() {
				for i, n := range nodes {
					began := time.Now()
					if !query.answers(n) {
						b.Fatal("records are missing")
					}
					took[i] = append(took[i], time.Since(began))
				}
			}
			median := func(i int) float64 { return slices.Sorted(slices.Values(took[i]))[len(took[i])/2].Seconds() }
			b.ReportMetric(median(1)/median(0), "ratio")
			b.ReportMetric(1000*median(1), "ms")
		})
	}
}
