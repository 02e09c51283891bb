package manager

import (
	"context"
	"strconv"

	"github.com/stepmgr/stepmgr/internal/base/format/indices"

	"github.com/stepmgr/stepmgr/api"
)

// numberJob returns the id for a new job or array. It skips a number that a caller has already
// chosen as an id. For an array, it also skips a number if a live job has an id of the form of
// that array's jobs.
func (m *Manager) numberJob(ctx context.Context, forArray bool) (string, error) {
	for {
		number, err := m.store.NextJobNumber(ctx)
		if err != nil {
			return "", err
		}
		id := strconv.FormatUint(number, 10)
		if !m.placer.System {
			id = "u" + id
		}
		if m.idInUse(id, forArray) {
			continue
		} else if !m.placer.System {
			return id, nil
		} else if past, _ := m.store.Job(ctx, id); past == nil {
			return id, nil
		}
	}
}

func (m *Manager) idInUse(id string, forArray bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, queued := m.queue.Find(api.Target{ID: id}); queued || m.jobs[id] != nil {
		return true
	} else if !forArray {
		return false
	}
	for live := range m.jobs {
		if array, _, ok := indices.SplitJobID(live); ok && array == id {
			return true
		}
	}
	return false
}
