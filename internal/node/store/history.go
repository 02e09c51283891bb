package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/stepmgr/stepmgr/api"
)

const historyFile = "history.db"

// The database's buckets. A serial is a record's place in the order of ending.
var (
	metaBucket    = []byte("meta")    // "version" → formatVersion
	liveBucket    = []byte("live")    // step key → Step
	recordsBucket = []byte("records") // serial → Past
	keysBucket    = []byte("keys")    // step key → serial
	stepsBucket   = []byte("steps")   // job key, "/", serial → step name
	jobsBucket    = []byte("jobs")    // job id → key of the latest job with that id
)

// A Past is a finished step.
type Past struct {
	JobKey    string     `json:"job_key"`
	Requester uint32     `json:"requester"`
	Record    api.Record `json:"record"`
}

var errDamaged = errors.New("is damaged")

// history opens its database when first needed, and again after trouble.
type history struct {
	path string
	log  *slog.Logger

	mu sync.Mutex
	db *bolt.DB
}

// guarded turns bbolt's reaction to a corrupt page, a panic or a fault in its
// mapping, into an error.
func guarded(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("%w (%v)", errDamaged, problem)
		}
	}()
	return use()
}

func (h *history) open() (*bolt.DB, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.db != nil {
		return h.db, nil
	}
	if err := os.MkdirAll(filepath.Dir(h.path), 0o700); err != nil {
		return nil, err
	}
	err := h.openFile()
	if errors.Is(err, errDamaged) {
		if err = h.setAside(err); err == nil {
			err = h.openFile()
		}
	}
	return h.db, err
}

func (h *history) openFile() error {
	return guarded(func() error {
		info, statErr := os.Stat(h.path)
		db, err := bolt.Open(h.path, 0o600, &bolt.Options{Timeout: time.Second})
		truncated := statErr == nil && info.Mode().IsRegular() && !errors.As(err, new(syscall.Errno)) && !errors.Is(err, bolterrors.ErrTimeout) &&
			info.Size() > 0 && info.Size() < int64(4*os.Getpagesize())
		switch {
		case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), err != nil && truncated:
			return fmt.Errorf("%w (%w)", errDamaged, err)
		case err != nil && errors.Is(statErr, fs.ErrNotExist):
			_ = os.Remove(h.path) // Half of a new file would look like damage next time.
			return err
		case err != nil:
			return err
		}
		if err := prepare(db); err != nil {
			db.Close()
			return fmt.Errorf("%s %w", h.path, err)
		}
		h.db = db
		return nil
	})
}

func prepare(db *bolt.DB) error {
	version := 0
	err := db.View(func(tx *bolt.Tx) error {
		if meta := tx.Bucket(metaBucket); meta != nil {
			version, _ = strconv.Atoi(string(meta.Get([]byte("version"))))
		}
		return nil
	})
	if version > formatVersion {
		return errNewer
	} else if err != nil || version == formatVersion {
		return err
	}
	return db.Update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{metaBucket, liveBucket, recordsBucket, keysBucket, stepsBucket, jobsBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return fmt.Errorf("cannot be set up: %w", err)
			}
		}
		return tx.Bucket(metaBucket).Put([]byte("version"), []byte(strconv.Itoa(formatVersion)))
	})
}

// setAside keeps a damaged file under another name. h.mu must be held.
func (h *history) setAside(problem error) error {
	kept := h.path + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	h.log.Error(fmt.Sprintf("%s %v; it is kept as %s, and a new history begins", h.path, problem, kept))
	return os.Rename(h.path, kept)
}

// use runs a transaction. A database that turns out to be damaged is replaced.
func (h *history) use(writable bool, do func(*bolt.Tx) error) error {
	db, err := h.open()
	if err != nil {
		return err
	}
	err = guarded(func() error {
		if writable {
			return db.Update(do)
		}
		return db.View(do)
	})
	if !errors.Is(err, errDamaged) {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.db == db {
		h.db = nil
		// A panic can leave the database's locks held, and Close waiting for ever.
		go func() { _ = guarded(db.Close) }()
		err = errors.Join(err, h.setAside(err))
	}
	return fmt.Errorf("%s %w", h.path, err)
}

func (h *history) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.db == nil {
		return nil
	}
	return h.db.Close()
}

func (h *history) liveNotes() (notes [][]byte, err error) {
	err = h.use(false, func(tx *bolt.Tx) error {
		return tx.Bucket(liveBucket).ForEach(func(_, note []byte) error {
			notes = append(notes, bytes.Clone(note))
			return nil
		})
	})
	return notes, err
}

// errNothingToDo rolls back a transaction, which spares the disk its sync.
var errNothingToDo = errors.New("nothing to do")

// commit can be repeated. A nil note removes a live step.
func (h *history) commit(notes map[string][]byte, finished []Past, retention Retention) error {
	err := h.use(true, func(tx *bolt.Tx) error {
		var err error
		for key, note := range notes {
			if note == nil {
				err = errors.Join(err, tx.Bucket(liveBucket).Delete([]byte(key)))
			} else {
				err = errors.Join(err, tx.Bucket(liveBucket).Put([]byte(key), note))
			}
		}
		for _, e := range finished {
			err = errors.Join(err, insert(tx, e))
		}
		pruned, errPrune := prune(tx, retention)
		if errPrune == nil && pruned+len(notes)+len(finished) == 0 {
			return errNothingToDo
		}
		return errors.Join(err, errPrune)
	})
	if errors.Is(err, errNothingToDo) {
		return nil
	}
	return err
}

func stepIndex(jobKey string, serial []byte) []byte { return append([]byte(jobKey+"/"), serial...) }

func insert(tx *bolt.Tx, e Past) error {
	key, records := []byte(e.Record.Key), tx.Bucket(recordsBucket)
	if err := tx.Bucket(liveBucket).Delete(key); err != nil || tx.Bucket(keysBucket).Get(key) != nil {
		return err
	}
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	number, err := records.NextSequence()
	if err != nil {
		return err
	}
	serial := binary.BigEndian.AppendUint64(nil, number)
	records.FillPercent = 1 // It only ever grows at its end.
	if e.Record.Step == api.MainStep {
		err = tx.Bucket(jobsBucket).Put([]byte(e.Record.Job), []byte(e.JobKey))
	}
	return errors.Join(err,
		records.Put(serial, data),
		tx.Bucket(keysBucket).Put(key, serial),
		tx.Bucket(stepsBucket).Put(stepIndex(e.JobKey, serial), []byte(e.Record.Step)))
}

func prune(tx *bolt.Tx, retention Retention) (pruned int, err error) {
	records, jobs := tx.Bucket(recordsBucket), tx.Bucket(jobsBucket)
	oldest := time.Now().Add(-retention.MaxAge)
	cursor := records.Cursor()
	for at, data := cursor.First(); at != nil; pruned++ {
		serial := bytes.Clone(at)
		var e Past
		readable := json.Unmarshal(data, &e) == nil && e.Record.Ended != nil
		surplus := records.Sequence()-binary.BigEndian.Uint64(serial) >= uint64(retention.MaxRecords)
		if readable && !surplus && e.Record.Ended.After(oldest) {
			break
		}
		if e.Record.Step == api.MainStep && string(jobs.Get([]byte(e.Record.Job))) == e.JobKey {
			err = jobs.Delete([]byte(e.Record.Job))
		}
		err = errors.Join(err,
			records.Delete(serial),
			tx.Bucket(keysBucket).Delete([]byte(e.Record.Key)),
			tx.Bucket(stepsBucket).Delete(stepIndex(e.JobKey, serial)))
		if err != nil {
			return pruned, err
		}
		at, data = cursor.Seek(serial)
	}
	return pruned, nil
}
