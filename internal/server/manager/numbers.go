package manager

import (
	"context"
	"strconv"

	"github.com/stepmgr/stepmgr/internal/base/format/indices"

	"github.com/stepmgr/stepmgr/api"
)

// numberJob skips the numbers that callers have chosen as ids, or for an array as the ids of its jobs.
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
