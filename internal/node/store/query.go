package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	bolt "go.etcd.io/bbolt"

	"github.com/stepmgr/stepmgr/api"
)

// scanPage is how many records one transaction reads. A long one would block
// the writer whenever the file has to grow.
const scanPage = 256

// waiting returns the finished steps that may not be in the database yet. Taken
// before the database is read, it leaves no gap, though a step can be in both.
func (s *Store) waiting() []Past {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.pending)
}

func (s *Store) read(do func(*bolt.Tx) error) error {
	if err := s.history.use(false, do); err != nil {
		return fmt.Errorf("cannot read the history: %w", err)
	}
	return nil
}

func decodePast(data []byte) (*Past, error) {
	var e Past
	if err := json.Unmarshal(data, &e); err != nil {
		return nil, fmt.Errorf("%w (%w)", errDamaged, err)
	}
	return &e, nil
}

func (s *Store) find(match func(Past) bool, serial func(*bolt.Tx) []byte) (found *Past, err error) {
	for _, e := range slices.Backward(s.waiting()) {
		if match(e) {
			return &e, nil
		}
	}
	err = s.read(func(tx *bolt.Tx) (err error) {
		if at := serial(tx); at != nil {
			found, err = decodePast(tx.Bucket(recordsBucket).Get(at))
		}
		return err
	})
	return found, err
}

// ByKey finds a step by its key. It returns nil if there is none.
func (s *Store) ByKey(key string) (*Past, error) {
	return s.find(
		func(e Past) bool { return e.Record.Key == key },
		func(tx *bolt.Tx) []byte { return tx.Bucket(keysBucket).Get([]byte(key)) })
}

// Job finds the main step of the latest job with an id. It returns nil if there is none.
func (s *Store) Job(id string) (*Past, error) {
	return s.find(
		func(e Past) bool { return e.Record.Job == id && e.Record.Step == api.MainStep },
		func(tx *bolt.Tx) []byte {
			if key := tx.Bucket(jobsBucket).Get([]byte(id)); key != nil {
				return tx.Bucket(keysBucket).Get(key)
			}
			return nil
		})
}

// eachStep visits the serials and names of a job's steps, in order of ending.
func eachStep(tx *bolt.Tx, jobKey string, visit func(serial, name []byte)) {
	prefix, cursor := stepIndex(jobKey, nil), tx.Bucket(stepsBucket).Cursor()
	for at, name := cursor.Seek(prefix); bytes.HasPrefix(at, prefix); at, name = cursor.Next() {
		visit(at[len(prefix):], name)
	}
}

// Step finds a job's latest step with a name. It returns nil if there is none.
func (s *Store) Step(jobKey, name string) (*Past, error) {
	return s.find(
		func(e Past) bool { return e.JobKey == jobKey && e.Record.Step == name },
		func(tx *bolt.Tx) (latest []byte) {
			eachStep(tx, jobKey, func(serial, other []byte) {
				if string(other) == name {
					latest = serial
				}
			})
			return latest
		})
}

// Steps lists a job's finished steps, some perhaps twice. With an error it still
// returns those that are not yet in the database.
func (s *Store) Steps(jobKey string) (records []api.Record, err error) {
	for _, e := range s.waiting() {
		if e.JobKey == jobKey {
			records = append(records, e.Record)
		}
	}
	err = s.read(func(tx *bolt.Tx) (err error) {
		eachStep(tx, jobKey, func(serial, _ []byte) {
			if past, bad := decodePast(tx.Bucket(recordsBucket).Get(serial)); bad != nil {
				err = bad
			} else {
				records = append(records, past.Record)
			}
		})
		return err
	})
	return records, err
}

// Scan visits the finished steps that a filter selects, the latest first, until
// visit returns an error.
func (s *Store) Scan(filter api.Filter, visit func(api.Record) error) error {
	left := filter.Last
	if left <= 0 {
		left = math.MaxInt
	}
	seen := map[string]bool{}
	var page []api.Record
	for _, e := range slices.Backward(s.waiting()) {
		seen[e.Record.Key] = true
		page = append(page, e.Record)
	}
	for before := uint64(math.MaxUint64); ; {
		for _, record := range page {
			if !filter.Matches(record) {
				continue
			}
			if err := visit(record); err != nil {
				return err
			}
			if left--; left == 0 {
				return nil
			}
		}
		if before == 0 {
			return nil
		}
		var err error
		if page, before, err = s.pageBefore(before); err != nil {
			return err
		}
		page = slices.DeleteFunc(page, func(r api.Record) bool { return seen[r.Key] })
	}
}

// pageBefore reads backwards from a serial. next is 0 once all has been read.
func (s *Store) pageBefore(before uint64) (page []api.Record, next uint64, err error) {
	err = s.read(func(tx *bolt.Tx) error {
		cursor := tx.Bucket(recordsBucket).Cursor()
		first := cursor.Prev
		if at, _ := cursor.Seek(binary.BigEndian.AppendUint64(nil, before)); at == nil {
			first = cursor.Last
		}
		for at, data := first(); at != nil; at, data = cursor.Prev() {
			past, err := decodePast(data)
			if err != nil {
				return err
			}
			if page = append(page, past.Record); len(page) == scanPage {
				next = binary.BigEndian.Uint64(at)
				break
			}
		}
		return nil
	})
	return page, next, err
}
