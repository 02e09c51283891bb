// Package history is the database of finished steps, and of a copy of each live one.
//
// The file is mapped into memory, so a hung disk can stop the whole process and a
// damaged page can crash it. Only the helper process of package disk opens it.
package history

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// FileName is the database's name in the state directory.
const FileName = "history.db"

const formatVersion = 1

// The buckets that every release keeps up to date. A serial is a record's position in the
// order of ending, and serials have no gaps. index.go has the derived buckets.
var (
	metaBucket    = []byte("meta")    // "version" → formatVersion, "totals" → totals
	liveBucket    = []byte("live")    // step key → the step's saved state
	recordsBucket = []byte("records") // serial → Past
	keysBucket    = []byte("keys")    // step key → serial
	stepsBucket   = []byte("steps")   // job key, "/", serial → step name
	jobsBucket    = []byte("jobs")    // job id → key of the latest job with that id
)

var (
	// ErrDamaged means that the file cannot be opened until Rebuild has replaced it.
	ErrDamaged = errors.New("is damaged")
	// ErrNewer marks a file that a later release wrote, and that must be left alone.
	ErrNewer = errors.New("was written by a newer stepmgr; install that release again")
)

// A DB is an open history. It is safe for concurrent use.
type DB struct{ bolt *bolt.DB }

// Open opens the history, or creates it.
func Open(path string) (*DB, error) {
	info, statErr := os.Stat(path)
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, OpenFile: openOrCreate})
	truncated := statErr == nil && info.Mode().IsRegular() && !errors.As(err, new(syscall.Errno)) && !errors.Is(err, bolterrors.ErrTimeout) &&
		info.Size() > 0 && info.Size() < int64(4*os.Getpagesize())
	switch {
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum), errors.Is(err, bolterrors.ErrVersionMismatch), err != nil && truncated:
		return nil, fmt.Errorf("%w (%w)", ErrDamaged, err)
	case err != nil && errors.Is(statErr, fs.ErrNotExist):
		_ = os.Remove(path) // Half of a new file would look like damage next time.
		return nil, err
	case err != nil:
		return nil, err
	}
	if err := prepare(db); err != nil {
		db.Close()
		return nil, err
	}
	return &DB{db}, nil
}

// checkHeaders reads both of bbolt's meta pages. With one of them damaged, bbolt
// would silently go back to the transaction before the last.
func checkHeaders(db *bolt.DB) error {
	const offset, summed = 16, 56
	file, err := os.Open(db.Path())
	if err != nil {
		return err
	}
	defer file.Close()
	for page := range 2 {
		header, sum := make([]byte, summed+8), fnv.New64a()
		if _, err := file.ReadAt(header, int64(page*db.Info().PageSize+offset)); err != nil {
			return err
		}
		if sum.Write(header[:summed]); sum.Sum64() != binary.NativeEndian.Uint64(header[summed:]) {
			return fmt.Errorf("%w (one of its two headers is wrong)", ErrDamaged)
		}
	}
	return nil
}

// openOrCreate tries without O_CREAT first, because O_CREAT blocks on a frozen filesystem
// even if the file exists.
func openOrCreate(path string, flags int, mode os.FileMode) (*os.File, error) {
	file, err := os.OpenFile(path, flags&^os.O_CREATE, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return os.OpenFile(path, flags, mode)
	}
	return file, err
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
		return fmt.Errorf("%s %w", db.Path(), ErrNewer)
	} else if err = cmp.Or(err, checkHeaders(db)); err != nil || version == formatVersion {
		return err
	}
	return db.Update(func(tx *bolt.Tx) error {
		if err := createBuckets(tx, metaBucket, liveBucket, recordsBucket, keysBucket, stepsBucket, jobsBucket); err != nil {
			return fmt.Errorf("%s cannot be set up: %w", db.Path(), err)
		}
		return tx.Bucket(metaBucket).Put([]byte("version"), []byte(strconv.Itoa(formatVersion)))
	})
}

func createBuckets(tx *bolt.Tx, names ...[]byte) error {
	for _, name := range names {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return nil
}

// mustHold panics if the database is inconsistent, as bbolt itself does. The helper's crash
// causes the file to be rebuilt.
func mustHold(condition bool, otherwise string) {
	if !condition {
		panic(otherwise)
	}
}

// Close releases the file.
func (db *DB) Close() error { return db.bolt.Close() }

func serialKey(serial uint64) []byte { return binary.BigEndian.AppendUint64(nil, serial) }

// serialOf reads the serial that a key ends in.
func serialOf(key []byte) uint64 { return binary.BigEndian.Uint64(key[len(key)-8:]) }

func stepKey(jobKey string, serial []byte) []byte { return append([]byte(jobKey+"/"), serial...) }
