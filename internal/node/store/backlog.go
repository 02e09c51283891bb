package store

import (
	"cmp"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

// backlogPerUser bounds the size of one user's finished steps that wait for the disk. They
// take that much in memory, and as much again in the runtime directory. Beyond the bound,
// the user's new steps are refused.
const backlogPerUser = 16 << 20

// A waitingRecord is a finished step that may not be in the history yet. It never changes.
type waitingRecord struct {
	// number rises with each record.
	number uint64
	data   []byte

	key, jobKey, job, step, order string
	// name is the label, and array the id of the job's array.
	name, array string
	// wholeArray says that the record sums up an array. Such a record is found by its id and
	// its key, but is never listed.
	wholeArray bool
	owner      uint32
	state      api.State
	ended      *time.Time
}

func newWaitingRecord(past Past) (*waitingRecord, error) {
	data, err := history.Encode(past)
	r := past.Record
	return &waitingRecord{
		data: data, key: r.Key, jobKey: past.JobKey, job: r.Job, step: r.Step, order: past.Order(),
		name: r.Name, array: cmp.Or(r.Array, new(api.Array)).ID, wholeArray: r.WholeArray(), owner: r.UID, state: r.State, ended: r.Ended,
	}, err
}

func (w *waitingRecord) matches(filter api.Filter) bool {
	return !w.wholeArray && filter.Matches(api.Record{Name: w.name, Array: &api.Array{ID: w.array}, Job: w.job, Step: w.step, UID: w.owner, State: w.state, Ended: w.ended})
}

// size counts whole pages, as the step's file does.
func (w *waitingRecord) size() int {
	const page = 4096
	return (len(w.data)/page + 1) * page
}

type backlog struct {
	// records are in order of ending. A reader may keep a part of the slice while
	// it holds no lock, so the elements are never overwritten.
	records []*waitingRecord
	added   uint64
	// bytes is what each owner has waiting, and limit what each may have.
	bytes map[uint32]int
	limit int
}

func (b *backlog) add(record *waitingRecord) {
	b.added++
	record.number = b.added
	b.records = append(b.records, record)
	b.bytes[record.owner] += record.size()
}

func (b *backlog) dropOldest(count int) {
	for _, record := range b.records[:count] {
		if b.bytes[record.owner] -= record.size(); b.bytes[record.owner] == 0 {
			delete(b.bytes, record.owner)
		}
	}
	b.records = append([]*waitingRecord(nil), b.records[count:]...)
}

// waiting returns the backlog. A reader that calls it before reading the history misses no
// step, but may find a step in both. The result must not be kept while a visitor runs.
func (s *Store) waiting() []*waitingRecord {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog.records
}

// latestWaiting returns the latest record of the backlog that matches, among those numbered below a limit.
func (s *Store) latestWaiting(below uint64, match func(*waitingRecord) bool) *waitingRecord {
	records := s.waiting()
	end, _ := slices.BinarySearchFunc(records, below, func(w *waitingRecord, number uint64) int { return cmp.Compare(w.number, number) })
	for _, record := range slices.Backward(records[:end]) {
		if match(record) {
			return record
		}
	}
	return nil
}

// CheckBacklog refuses a new step to an owner who has too many records waiting for the disk.
func (s *Store) CheckBacklog(owner uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backlog.bytes[owner] < s.backlog.limit {
		return nil
	}
	return api.Errorf(api.TooMany, "%d MiB of this user's finished steps wait to be written to %s, which is the most that may; try again once its disk works, as \"stepmgr history --last 1\" tells",
		s.backlog.limit>>20, s.paths.State)
}
