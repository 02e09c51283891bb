package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/stepmgr/stepmgr/api"
)

// Retention bounds the history. The oldest records go first.
type Retention struct {
	MaxAge     time.Duration
	MaxRecords int
	// MaxBytes counts the records and their indexes. 0 sets no bound.
	MaxBytes uint64
}

// A Batch is what one transaction writes. Writing it again changes nothing.
type Batch struct {
	// Copies are the states of live steps, by key. An empty one removes the copy.
	Copies map[string][]byte
	// Records are encoded Past values, in order of ending.
	Records   [][]byte
	Retention Retention
	Now       Moment
}

// upkeepBytes bounds how much one transaction indexes and how much it prunes. That limits
// its time and memory.
const upkeepBytes = 4 << 20

// errNothingToDo rolls back a transaction, which spares the disk its sync.
var errNothingToDo = errors.New("nothing to do")

// Commit writes a batch, and does some indexing and pruning. It reports whether more of that
// work is left. Committing an empty batch continues it.
func (db *DB) Commit(batch Batch) (more bool, err error) {
	err = db.bolt.Update(func(tx *bolt.Tx) error {
		if err := createBuckets(tx, summariesBucket, indexBucket, spansBucket); err != nil {
			return err
		}
		checkEnds(tx)
		before, firstNew := readTotals(tx), tx.Bucket(recordsBucket).Sequence()+1
		if err := write(tx, batch); err != nil {
			return err
		}
		after := before
		after.Clock = before.Clock.at(batch.Now)
		if more, err = indexSome(tx, &after, firstNew, batch.Now.Wall); err == nil && !more {
			more, err = pruneSome(tx, &after, batch.Retention)
		}
		if err != nil {
			return err
		}
		unchanged := len(batch.Copies)+len(batch.Records) == 0 && after.Indexed == before.Indexed && after.Bytes == before.Bytes
		if unchanged && !more && (after.Bytes == 0 || after.Clock.Total-before.Clock.Total < saveClockEvery) {
			return errNothingToDo
		}
		data, err := json.Marshal(after)
		return errors.Join(err, tx.Bucket(metaBucket).Put(totalsKey, data))
	})
	if errors.Is(err, errNothingToDo) {
		return false, nil
	}
	mustHold(!errors.Is(err, bolterrors.ErrIncompatibleValue), "a bucket is a value, or a value a bucket")
	return more, err
}

// checkEnds notices damage that hides records or miscounts them, before a write
// reuses their pages or prunes them.
func checkEnds(tx *bolt.Tx) {
	records := tx.Bucket(recordsBucket)
	last, _ := records.Cursor().Last()
	mustHold(last == nil || serialOf(last) == records.Sequence(), "the latest records are missing")
	// The first release prunes records without their summaries, but it does delete their
	// keys.
	var oldest summary
	if serial, data := tx.Bucket(summariesBucket).Cursor().First(); json.Unmarshal(data, &oldest) == nil {
		mustHold(records.Get(serial) != nil || !bytes.Equal(tx.Bucket(keysBucket).Get([]byte(oldest.Key)), serial), "the oldest records are missing")
	}
}

func write(tx *bolt.Tx, batch Batch) (err error) {
	for key, state := range batch.Copies {
		if len(state) == 0 {
			err = errors.Join(err, tx.Bucket(liveBucket).Delete([]byte(key)))
		} else if tx.Bucket(keysBucket).Get([]byte(key)) == nil {
			err = errors.Join(err, tx.Bucket(liveBucket).Put([]byte(key), state))
		}
	}
	for _, record := range batch.Records {
		err = errors.Join(err, insert(tx, record))
	}
	return err
}

// insert adds a record, unless it is there already or cannot be read.
func insert(tx *bolt.Tx, record []byte) error {
	s, _ := summarize(record)
	if s.Key == "" {
		return nil
	}
	key, records := []byte(s.Key), tx.Bucket(recordsBucket)
	if err := tx.Bucket(liveBucket).Delete(key); err != nil || tx.Bucket(keysBucket).Get(key) != nil {
		return err
	}
	number, err := records.NextSequence()
	if err != nil {
		return err
	}
	serial := serialKey(number)
	records.FillPercent = 1 // It only ever grows at its end.
	if s.Step == api.MainStep && s.Job != "" {
		err = tx.Bucket(jobsBucket).Put([]byte(s.Job), []byte(s.JobKey))
	}
	return errors.Join(err,
		records.Put(serial, record),
		tx.Bucket(keysBucket).Put(key, serial),
		tx.Bucket(stepsBucket).Put(stepKey(s.JobKey, serial), []byte(s.Step)))
}

// indexSome indexes the next records. Those from the serial firstNew on were added by this
// transaction.
func indexSome(tx *bolt.Tx, t *totals, firstNew uint64, now time.Time) (more bool, err error) {
	cursor := tx.Bucket(recordsBucket).Cursor()
	// The age of older unindexed records can only be taken from the wall clock. That clock
	// may be ahead just now, so use the end of the latest such record if that is earlier.
	if t.Indexed+1 < firstNew {
		_, latest := seekBack(cursor, serialKey(firstNew-1))
		if _, ended := summarize(latest); ended != nil && ended.Before(now) {
			now = *ended
		}
	}
	limit := t.Bytes + upkeepBytes
	for at, record := cursor.Seek(serialKey(t.Indexed + 1)); at != nil; at, record = cursor.Next() {
		if t.Bytes >= limit {
			return true, nil
		}
		mustHold(serialOf(at) > t.Indexed, "the records are out of order")
		s, ended := summarize(record)
		if s.Filed = t.Clock.Total; ended != nil && serialOf(at) < firstNew {
			s.Filed -= max(now.Sub(*ended), 0)
		} else if serialOf(at) < firstNew {
			s.Filed = longAgo
		}
		if err := addToIndex(tx, bytes.Clone(at), s, ended); err != nil {
			return false, err
		}
		t.Indexed, t.Bytes = serialOf(at), t.Bytes+s.Bytes
	}
	return false, nil
}

// longAgo stands in for the age of a damaged record, which must not hold up the pruning of later ones.
const longAgo = -200 * 365 * 24 * time.Hour

func pruneSome(tx *bolt.Tx, t *totals, keep Retention) (more bool, err error) {
	records, cursor := tx.Bucket(recordsBucket), tx.Bucket(summariesBucket).Cursor()
	pruned := uint64(0)
	for at, data := cursor.First(); at != nil; {
		serial := bytes.Clone(at)
		record := records.Get(serial)
		var s summary
		if json.Unmarshal(data, &s) != nil || s.Bytes == 0 {
			s, _ = summarize(record)
			s.Filed = t.Clock.Total
		}
		surplus := records.Sequence()-serialOf(serial) >= uint64(keep.MaxRecords) || (keep.MaxBytes > 0 && t.Bytes > keep.MaxBytes)
		if record != nil && !surplus && t.Clock.Total-s.Filed < keep.MaxAge {
			return false, nil
		} else if pruned >= upkeepBytes {
			return true, nil
		}
		if err := remove(tx, serial, s); err != nil {
			return false, err
		}
		pruned, t.Bytes = pruned+s.Bytes, t.Bytes-min(s.Bytes, t.Bytes)
		at, data = cursor.Seek(serial)
	}
	t.Bytes = 0
	return false, nil
}

// remove deletes the oldest record, and every entry that refers to it.
func remove(tx *bolt.Tx, serial []byte, s summary) error {
	err := errors.Join(tx.Bucket(recordsBucket).Delete(serial), tx.Bucket(summariesBucket).Delete(serial))
	if next := serialOf(serial) + 1; next%spanLength == 0 {
		err = errors.Join(err, tx.Bucket(spansBucket).Delete(serialKey(next/spanLength-1)))
	}
	for _, key := range s.indexKeys(serial) {
		err = errors.Join(err, tx.Bucket(indexBucket).Delete(key))
	}
	if keys := tx.Bucket(keysBucket); bytes.Equal(keys.Get([]byte(s.Key)), serial) {
		err = errors.Join(err, keys.Delete([]byte(s.Key)))
	}
	if jobs := tx.Bucket(jobsBucket); s.Step == api.MainStep && string(jobs.Get([]byte(s.Job))) == s.JobKey {
		err = errors.Join(err, jobs.Delete([]byte(s.Job)))
	}
	return errors.Join(err, tx.Bucket(stepsBucket).Delete(stepKey(s.JobKey, serial)))
}
