package client

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
)

// Summaries is like List, but returns only the summary of each record, which is many times
// faster. If the manager is too old to send summaries, it falls back to List.
func (c *Client) Summaries(ctx context.Context, filter api.Filter) ([]*api.Summary, error) {
	var summaries []*api.Summary
	_, err := c.call(ctx, api.Request{Op: api.OpSummaries, Filter: filter}, func(response api.Response) error {
		if response.Summary != nil {
			summaries = append(summaries, response.Summary)
		}
		return nil
	}, func() bool {
		summaries = nil
		return true
	})
	// An older manager refuses the request with InvalidArgument. A bad filter gives the same
	// code, but List then returns that error too.
	if api.CodeOf(err) != api.InvalidArgument {
		return summaries, err
	}
	records, err := c.List(ctx, filter)
	for _, record := range records {
		summaries = append(summaries, new(record.Summary()))
	}
	return summaries, err
}
