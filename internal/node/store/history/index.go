package history

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/stepmgr/stepmgr/api"
)

// These buckets are derived from the records, up to the serial totals.Indexed. The first
// release ignores them, so they need no new format version. Each commit indexes some more
// records, and queries scan the ones that are not indexed yet.
var (
	summariesBucket = []byte("summaries") // serial → summary
	indexBucket     = []byte("index")     // one of summary.indexKeys → serial
	spansBucket     = []byte("spans")     // serial / spanLength → span
)

// indexBytes is about what the indexes take for one record.
const indexBytes = 1024

type totals struct {
	Indexed uint64   `json:"indexed"`
	Bytes   uint64   `json:"bytes"`
	Clock   ageClock `json:"clock"`
}

var totalsKey = []byte("totals")

// readTotals returns zero totals if they are damaged, so that all records are indexed again.
func readTotals(tx *bolt.Tx) (t totals) {
	if json.Unmarshal(tx.Bucket(metaBucket).Get(totalsKey), &t) != nil || t.Indexed > tx.Bucket(recordsBucket).Sequence() {
		return totals{}
	}
	return t
}

// A summary has all that is needed to delete a record, even one that has since been damaged.
type summary struct {
	Key    string    `json:"k"`
	JobKey string    `json:"jk"`
	Job    string    `json:"j"`
	Step   string    `json:"s"`
	UID    uint32    `json:"u"`
	State  api.State `json:"st"`
	Array  string    `json:"a,omitempty"`
	Order  []byte    `json:"o"`
	Bytes  uint64    `json:"b"`
	// Filed is when the record was added, by the ageClock.
	Filed time.Duration `json:"f"`
}

// summarize returns a record's summary, and when its step ended. For a damaged record, the
// summary has only the size.
func summarize(record []byte) (s summary, ended *time.Time) {
	if past, err := Decode(record); err == nil {
		r := past.Record
		s, ended = summary{Key: r.Key, JobKey: past.JobKey, Job: r.Job, Step: r.Step, UID: r.UID, State: r.State, Order: []byte(past.Order())}, r.Ended
		if r.Array != nil {
			s.Array = r.Array.ID
		}
	}
	s.Bytes = uint64(len(record)) + indexBytes
	return s, ended
}

func jobPrefix(id string) string            { return "j" + id + "\x00" }
func userPrefix(uid uint32) string          { return "u" + strconv.FormatUint(uint64(uid), 10) + "\x00" }
func statePrefix(state api.State) string    { return "s" + string(state) + "\x00" }
func namePrefix(jobKey, name string) string { return "n" + jobKey + "/" + name + "\x00" }
func orderPrefix(jobKey string) string      { return "o" + jobKey + "\x00" }

func (s summary) indexKeys(serial []byte) [][]byte {
	if s.Key == "" {
		return nil
	}
	keys := [][]byte{
		append([]byte(jobPrefix(s.Job)), serial...),
		append([]byte(userPrefix(s.UID)), serial...),
		append([]byte(statePrefix(s.State)), serial...),
		append([]byte(namePrefix(s.JobKey, s.Step)), serial...),
		append([]byte(orderPrefix(s.JobKey)), s.Order...),
	}
	if s.Array != "" {
		keys = append(keys, append([]byte(jobPrefix(s.Array)), serial...))
	}
	return keys
}

// addToIndex also widens the record's span, if its end is known.
func addToIndex(tx *bolt.Tx, serial []byte, s summary, ended *time.Time) error {
	data, err := json.Marshal(s)
	summaries := tx.Bucket(summariesBucket)
	summaries.FillPercent = 1 // It only ever grows at its end.
	err = errors.Join(err, summaries.Put(serial, data))
	for _, key := range s.indexKeys(serial) {
		err = errors.Join(err, tx.Bucket(indexBucket).Put(key, serial))
	}
	if ended == nil {
		return err
	}
	spans, key, at := tx.Bucket(spansBucket), serialKey(serialOf(serial)/spanLength), ended.Unix()
	widened := span{at, at}
	if old := spans.Get(key); old != nil {
		widened = span{min(at, decodeSpan(old).first), max(at, decodeSpan(old).last)}
	}
	return errors.Join(err, spans.Put(key, widened.encode()))
}

// A span holds the earliest and the latest end among spanLength consecutive records, in Unix
// seconds. The wall clock can jump, so records in order of ending are not sorted by time.
// Spans still let a query skip the records outside its range.
type span struct{ first, last int64 }

const spanLength = 64

func (s span) encode() []byte {
	return binary.BigEndian.AppendUint64(serialKey(uint64(s.first)), uint64(s.last))
}

func decodeSpan(data []byte) span {
	if len(data) != 16 {
		return span{math.MinInt64, math.MaxInt64}
	}
	return span{int64(binary.BigEndian.Uint64(data)), int64(binary.BigEndian.Uint64(data[8:]))}
}

// seekBack moves a cursor to the last key that is not after the given one.
func seekBack(cursor *bolt.Cursor, key []byte) (at, value []byte) {
	switch at, value = cursor.Seek(key); {
	case at == nil:
		return cursor.Last()
	case !bytes.Equal(at, key):
		return cursor.Prev()
	}
	return at, value
}

// latestWith returns the highest serial, up to a limit, that is indexed under a prefix, or 0.
func latestWith(tx *bolt.Tx, prefix string, limit uint64) uint64 {
	at, _ := seekBack(tx.Bucket(indexBucket).Cursor(), append([]byte(prefix), serialKey(limit)...))
	if len(at) != len(prefix)+8 || !bytes.HasPrefix(at, []byte(prefix)) {
		return 0
	}
	return serialOf(at)
}

// latestWithin returns the highest serial, up to a limit, whose span overlaps the wanted one, or 0.
func latestWithin(tx *bolt.Tx, wanted span, limit uint64) uint64 {
	cursor := tx.Bucket(spansBucket).Cursor()
	for at, data := seekBack(cursor, serialKey(limit/spanLength)); at != nil; at, data = cursor.Prev() {
		if s := decodeSpan(data); s.last >= wanted.first && s.first <= wanted.last {
			return min(limit, serialOf(at)*spanLength+spanLength-1)
		}
	}
	return 0
}
