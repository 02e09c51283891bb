package socket

import (
	"context"
	"reflect"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

func (m *scripted) Summaries(ctx context.Context, c manager.Caller, filter api.Filter, visit func(api.Summary) error) error {
	return m.History(ctx, c, filter, func(record api.Record) error { return visit(record.Summary()) })
}

func TestSummariesArriveWholeAndInOrder(t *testing.T) {
	for _, job := range []api.Record{jobOf(0, 0), jobOf(1, 10), jobOf(1000, 10), jobOf(100, 2*summaryBatch)} {
		r := newRig(t, &scripted{job: job})
		summaries, err := r.client.Summaries(t.Context(), api.Filter{})
		if must(t, err); len(summaries) != len(job.Steps) {
			t.Fatalf("%d of %d summaries have arrived", len(summaries), len(job.Steps))
		}
		for i, step := range job.Steps {
			if !reflect.DeepEqual(*summaries[i], step.Summary()) {
				t.Fatalf("%s has arrived in the place of %s, or changed", summaries[i].ID, step.ID)
			}
		}
		r.awaitNothingHeld()
	}
}
