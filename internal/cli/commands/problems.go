package commands

import (
	"sync/atomic"

	"github.com/stepmgr/stepmgr/api"
)

// A problemReporter lets a command go on with its other jobs after one has
// failed, and fail at the end. It is safe for concurrent use.
type problemReporter struct{ failed atomic.Bool }

func (p *problemReporter) report(err error) {
	if err != nil {
		say(err.Error())
		p.failed.Store(true)
	}
}

func (p *problemReporter) result() error {
	if p.failed.Load() {
		return exitStatus(api.ExitFailure)
	}
	return nil
}
