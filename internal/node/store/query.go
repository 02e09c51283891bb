package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

// ErrKeyUsed means that a step with the key has finished, but that its record
// cannot be read. A request with that key must not run again.
var ErrKeyUsed = errors.New("the step has already run")

var errDamagedRecord = errors.New("its record in the history is damaged")

func cannotRead(err error) error { return fmt.Errorf("cannot read the history: %w", err) }

// decode logs the first damaged record that it meets.
func (s *Store) decode(data []byte) (past Past, ok bool) {
	past, err := history.Decode(data)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.damageLogged {
			s.log.Error("the history has a damaged record, which is left out", "error", err)
		}
		s.damageLogged = true
	}
	return past, err == nil
}

// find looks in the backlog, and then in the history.
func (s *Store) find(match func(*waitingRecord) bool, read func() (history.Page, error)) (*Past, error) {
	var data []byte
	if record := s.latestWaiting(math.MaxUint64, match); record != nil {
		data = record.data
	} else if page, err := read(); err != nil {
		return nil, cannotRead(err)
	} else if len(page.Items) == 0 {
		return nil, nil
	} else {
		data = page.Items[0]
	}
	past, ok := s.decode(data)
	if !ok {
		return nil, errDamagedRecord
	}
	return &past, nil
}

// ByKey finds a step by its key. It returns nil if there is none. After any error
// but ErrKeyUsed, it is safe to start a step with that key.
func (s *Store) ByKey(ctx context.Context, key string) (*Past, error) {
	recent := false
	past, err := s.find(func(w *waitingRecord) bool { return w.key == key }, func() (history.Page, error) {
		if recent = s.recent.has(key); recent {
			return s.disk.ByKey(ctx, s.timeouts.query, key)
		}
		// This is most likely the key of a new step, which must not wait long.
		ctx, cancel := context.WithTimeout(ctx, s.timeouts.start)
		defer cancel()
		return s.disk.ByKey(ctx, s.timeouts.start, key)
	})
	switch {
	case past != nil, !recent && !errors.Is(err, errDamagedRecord):
		return past, err
	case err == nil:
		err = api.Errorf(api.NoSuchJob, "its record is no longer in the history")
	}
	return nil, fmt.Errorf("%w, but %w", ErrKeyUsed, err)
}

// Job finds the main step of the latest job with an id. It returns nil if there is none.
func (s *Store) Job(ctx context.Context, id string) (*Past, error) {
	past, err := s.find(
		func(w *waitingRecord) bool { return w.job == id && w.step == api.MainStep },
		func() (history.Page, error) { return s.disk.Job(ctx, s.timeouts.query, id) })
	if errors.Is(err, errDamagedRecord) {
		err = fmt.Errorf("job %s has ended, but %w", id, err)
	}
	return past, err
}

// Step finds a job's latest step with a name. It returns nil if there is none.
func (s *Store) Step(ctx context.Context, jobKey, name string) (*Past, error) {
	past, err := s.find(
		func(w *waitingRecord) bool { return w.jobKey == jobKey && w.step == name },
		func() (history.Page, error) { return s.disk.Step(ctx, s.timeouts.query, jobKey, name) })
	if errors.Is(err, errDamagedRecord) {
		err = fmt.Errorf("step %s has ended, but %w", name, err)
	}
	return past, err
}

// Steps visits each of a job's finished steps once, in the order that they began, until
// visit returns an error. If the history cannot be read, Steps still visits the steps in the
// backlog, and then returns that error.
func (s *Store) Steps(ctx context.Context, jobKey string, visit func(Past) error) error {
	var errHistory error
	for after := ""; ; {
		pages := []history.Page{s.waitingSteps(jobKey, after), {}}
		if errHistory == nil {
			pages[1], errHistory = s.disk.Steps(ctx, s.timeouts.query, jobKey, []byte(after))
		}
		// Both pages are complete up to the earlier of their ends.
		end, steps := "", map[string]Past{}
		for _, page := range pages {
			if next := string(page.Next); next != "" {
				end = min(cmp.Or(end, next), next)
			}
			for _, data := range page.Items {
				if past, ok := s.decode(data); ok {
					steps[past.Order()] = past
				}
			}
		}
		for _, order := range slices.Sorted(maps.Keys(steps)) {
			if order <= after || (end != "" && order > end) {
				continue
			}
			if err := visit(steps[order]); err != nil {
				return err
			}
		}
		if after = end; after == "" && errHistory != nil {
			return cannotRead(errHistory)
		} else if after == "" {
			return nil
		}
	}
}

// waitingSteps is history.DB.Steps for the backlog.
func (s *Store) waitingSteps(jobKey, after string) (page history.Page) {
	var records []*waitingRecord
	for _, record := range s.waiting() {
		if record.jobKey == jobKey && record.order > after {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b *waitingRecord) int { return cmp.Compare(a.order, b.order) })
	size := 0
	for _, record := range records {
		page.Items = append(page.Items, record.data)
		if size += len(record.data); size >= history.PageBytes {
			page.Next = []byte(record.order)
			break
		}
	}
	return page
}

// Scan visits the finished steps that a filter selects, the latest first, until
// visit returns an error. While visit runs, Scan holds one page and no lock.
func (s *Store) Scan(ctx context.Context, filter api.Filter, visit func(api.Record) error) error {
	left := filter.Last
	if left <= 0 {
		left = math.MaxInt
	}
	// visited has the hashed keys of the steps that came from the backlog, and may be in the history too.
	var visited []uint64
	for below := uint64(math.MaxUint64); left > 0; {
		record := s.latestWaiting(below, func(w *waitingRecord) bool { return w.matches(filter) })
		if record == nil {
			break
		}
		below, visited = record.number, append(visited, hashKey(record.key))
		if past, ok := s.decode(record.data); ok {
			if err := visit(past.Record); err != nil {
				return err
			}
			left--
		}
	}
	slices.Sort(visited)
	for from := []byte(nil); left > 0; {
		page, err := s.disk.Scan(ctx, s.timeouts.query, filter, from)
		if err != nil {
			return cannotRead(err)
		}
		for _, data := range page.Items {
			past, ok := s.decode(data)
			if _, seen := slices.BinarySearch(visited, hashKey(past.Record.Key)); !ok || seen || past.Record.WholeArray() || !filter.Matches(past.Record) {
				continue
			}
			if err := visit(past.Record); err != nil {
				return err
			}
			if left--; left == 0 {
				return nil
			}
		}
		if from = page.Next; len(from) == 0 {
			break
		}
	}
	return nil
}
