package history

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"strings"

	bolt "go.etcd.io/bbolt"

	"github.com/stepmgr/stepmgr/api"
)

// A Page is part of an answer. Its items are as stored, so any may be damaged.
type Page struct {
	Items [][]byte
	// Next is where to carry on. It is empty in the last page.
	Next []byte
	size int
}

// PageBytes is the size at which a page is full. A reader that stalls holds one page.
const PageBytes = 16 << 10

// add copies an item, if there is one, and reports whether the page is now full.
func (p *Page) add(item []byte) (full bool) {
	if item != nil {
		p.Items, p.size = append(p.Items, bytes.Clone(item)), p.size+len(item)
	}
	return p.size >= PageBytes
}

func (db *DB) read(fill func(*bolt.Tx, *Page)) (page Page, err error) {
	err = db.bolt.View(func(tx *bolt.Tx) error {
		fill(tx, &page)
		return nil
	})
	return page, err
}

func recordAt(tx *bolt.Tx, serial []byte) []byte { return tx.Bucket(recordsBucket).Get(serial) }

// Copies lists the states of live steps, from where an earlier page left off.
func (db *DB) Copies(from []byte) (Page, error) {
	// These pages are large, because only a starting manager reads them, and it is in a
	// hurry.
	const copiesBytes = 1 << 20
	return db.read(func(tx *bolt.Tx, page *Page) {
		cursor := tx.Bucket(liveBucket).Cursor()
		for at, state := cursor.Seek(from); at != nil; at, state = cursor.Next() {
			if page.size >= copiesBytes && bytes.Compare(at, from) > 0 {
				page.Next = bytes.Clone(at)
				return
			}
			page.add(state)
		}
	})
}

// ByKey finds a step by its key.
func (db *DB) ByKey(key string) (Page, error) {
	return db.read(func(tx *bolt.Tx, page *Page) {
		page.add(recordAt(tx, tx.Bucket(keysBucket).Get([]byte(key))))
	})
}

// Job finds the main step of the latest job with an id.
func (db *DB) Job(id string) (Page, error) {
	return db.read(func(tx *bolt.Tx, page *Page) {
		page.add(recordAt(tx, tx.Bucket(keysBucket).Get(tx.Bucket(jobsBucket).Get([]byte(id)))))
	})
}

// eachUnindexed visits the steps of a job that the indexes do not have yet, in order of ending.
func eachUnindexed(tx *bolt.Tx, jobKey string, indexed uint64, visit func(serial, name []byte)) {
	prefix, cursor := stepKey(jobKey, nil), tx.Bucket(stepsBucket).Cursor()
	for at, name := cursor.Seek(stepKey(jobKey, serialKey(indexed+1))); bytes.HasPrefix(at, prefix); at, name = cursor.Next() {
		visit(at[len(prefix):], name)
	}
}

// Step finds a job's latest step with a name.
func (db *DB) Step(jobKey, name string) (Page, error) {
	return db.read(func(tx *bolt.Tx, page *Page) {
		var latest []byte
		indexed := readTotals(tx).Indexed
		if indexed > 0 {
			latest = serialKey(latestWith(tx, namePrefix(jobKey, name), indexed))
		}
		eachUnindexed(tx, jobKey, indexed, func(serial, other []byte) {
			if string(other) == name {
				latest = serial
			}
		})
		page.add(recordAt(tx, latest))
	})
}

// Steps lists a job's steps whose Order comes after the given one, in that order.
// Next is the Order of the page's last step.
func (db *DB) Steps(jobKey string, after []byte) (Page, error) {
	const mostSteps = 64 // More than a page holds.
	return db.read(func(tx *bolt.Tx, page *Page) {
		serials, indexed := map[string][]byte{}, readTotals(tx).Indexed
		if indexed > 0 {
			prefix, cursor := []byte(orderPrefix(jobKey)), tx.Bucket(indexBucket).Cursor()
			for at, serial := cursor.Seek(slices.Concat(prefix, after, []byte{0})); bytes.HasPrefix(at, prefix) && len(serials) < mostSteps; at, serial = cursor.Next() {
				serials[string(at[len(prefix):])] = serial
			}
		}
		eachUnindexed(tx, jobKey, indexed, func(serial, _ []byte) {
			if past, err := Decode(recordAt(tx, serial)); err == nil {
				serials[past.Order()] = serial
			}
		})
		taken := 0
		for _, order := range slices.Sorted(maps.Keys(serials)) {
			if order <= string(after) {
				continue
			}
			if taken++; page.add(recordAt(tx, serials[order])) || taken == mostSteps {
				page.Next = []byte(order)
				return
			}
		}
	})
}

// Scan lists records, the latest first, from where an earlier page left off. It leaves out
// most of the records that the filter does not select. The caller must filter out the rest.
func (db *DB) Scan(filter api.Filter, from []byte) (Page, error) {
	const mostSeeks = 4096 // They bound the time that other readers wait.
	return db.read(func(tx *bolt.Tx, page *Page) {
		limit, indexed := uint64(math.MaxUint64), readTotals(tx).Indexed
		if len(from) > 0 {
			limit = serialOf(from)
		}
		cursor := tx.Bucket(recordsBucket).Cursor()
		for seeks, full := 0, false; limit > 0; seeks++ {
			if full || seeks == mostSeeks {
				page.Next = serialKey(limit)
				return
			}
			at, record := seekBack(cursor, serialKey(limit))
			if at == nil {
				return
			}
			serial := serialOf(at)
			mustHold(serial > 0 && serial == min(limit, cursor.Bucket().Sequence()), "the records have a gap")
			if limit = serial; serial <= indexed {
				limit = nextCandidate(tx, filter, serial)
			}
			if limit == serial {
				full, limit = page.add(record), serial-1
			}
		}
	})
}

// nextCandidate returns the given serial if every index selects it. Otherwise it
// returns a lower one, and no record in between can match.
func nextCandidate(tx *bolt.Tx, filter api.Filter, serial uint64) uint64 {
	if job, _, _ := strings.Cut(filter.Job, "."); job != "" {
		serial = latestWith(tx, jobPrefix(job), serial)
	}
	if filter.UID != nil {
		serial = latestWith(tx, userPrefix(*filter.UID), serial)
	}
	if len(filter.States) > 0 {
		latest := uint64(0)
		for _, state := range filter.States {
			latest = max(latest, latestWith(tx, statePrefix(state), serial))
		}
		serial = latest
	}
	if !filter.Since.IsZero() || !filter.Until.IsZero() {
		wanted := span{filter.Since.Unix(), math.MaxInt64}
		if !filter.Until.IsZero() {
			wanted.last = filter.Until.Unix()
		}
		serial = latestWithin(tx, wanted, serial)
	}
	return serial
}
