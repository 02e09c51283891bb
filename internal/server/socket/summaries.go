package socket

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// summaryBatch is how many bytes of summaries are collected for one write, since each write
// wakes the client. The buffer stays well within queryCost.
const summaryBatch = 16 << 10

func (s *Server) sendSummaries(ctx context.Context, c manager.Caller, filter api.Filter, out *answer) error {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	flush := func() error {
		defer lines.Reset()
		return out.write(lines.Bytes(), nil)
	}
	var response api.Response
	var summary api.Summary
	err := s.manager.Summaries(ctx, c, filter, func(next api.Summary) error {
		summary, response.Summary = next, &summary
		if err := encoder.Encode(&response); err != nil || lines.Len() < summaryBatch {
			return err
		}
		return flush()
	})
	if lines.Len() > 0 {
		err = cmp.Or(err, flush())
	}
	return err
}
