package client

import (
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestSummariesComeFromRecordsIfTheManagerIsOlder(t *testing.T) {
	c, requests := scriptedManager(t,
		script{{Done: true, Error: &api.Error{Code: api.InvalidArgument, Message: "the request is unknown"}}},
		script{{Record: pendingOnWire()}, {Done: true}})
	summaries, err := c.Summaries(t.Context(), api.Filter{Job: "42"})
	if err != nil || len(summaries) != 1 || summaries[0].Job != "42" || summaries[0].State != api.Pending {
		t.Fatalf("the summaries are %+v, %v", summaries, err)
	}
	for _, want := range []string{`{"op":"summaries","filter":{"job":"42"}}`, `{"op":"list","filter":{"job":"42"}}`} {
		if sent := <-requests; sent != want {
			t.Errorf("want %s, have %s", want, sent)
		}
	}
}
