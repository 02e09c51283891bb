package commands

import (
	"context"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

func (m *scripted) Summaries(ctx context.Context, c manager.Caller, filter api.Filter, visit func(api.Summary) error) error {
	return m.List(ctx, c, filter, func(record api.Record) error { return visit(record.Summary()) })
}
