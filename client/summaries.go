package client

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
)

// Summaries is List for a caller that needs only each record's summary. It is many
// times as fast, unless the manager is of a release that has only whole records.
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
	// An older manager refuses the request with this code. So does any manager for a
	// bad filter, and it will then do so again.
	if api.CodeOf(err) != api.InvalidArgument {
		return summaries, err
	}
	records, err := c.List(ctx, filter)
	for _, record := range records {
		summaries = append(summaries, new(record.Summary()))
	}
	return summaries, err
}
