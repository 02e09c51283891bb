package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
)

const (
	damagedSuffix = ".damaged-"
	// keptFiles bounds the space that repeated damage can take.
	keptFiles = 3
)

// Rebuild replaces a damaged history with one that has all its readable records.
// It returns their number, and the name under which the old file is kept. If it
// fails, the old file stays in place.
func Rebuild(path string) (saved uint64, kept string, err error) {
	old, err := os.Open(path)
	if err != nil {
		return 0, "", err
	}
	defer old.Close()
	fresh := path + ".new"
	if err := os.Remove(fresh); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, "", err
	}
	defer os.Remove(fresh)
	if saved, err = copyRecords(old, fresh); err != nil {
		return 0, "", err
	}
	kept = path + damagedSuffix + time.Now().UTC().Format("20060102T150405.000")
	// Keep the old file through a hard link, so that there is no moment without a history.
	// Not every filesystem supports links.
	if os.Link(path, kept) != nil {
		err = os.Rename(path, kept)
	}
	if err == nil {
		err = os.Rename(fresh, path)
	}
	if err != nil {
		return 0, "", err
	}
	dropOldDamagedFiles(kept)
	return saved, kept, syncDirectory(filepath.Dir(path))
}

func syncDirectory(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func dropOldDamagedFiles(newest string) {
	dir := filepath.Dir(newest)
	entries, _ := os.ReadDir(dir)
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return !strings.HasPrefix(e.Name(), FileName+damagedSuffix) || e.Name() == filepath.Base(newest)
	})
	for _, entry := range entries[:max(len(entries)-(keptFiles-1), 0)] {
		_ = os.Remove(filepath.Join(dir, entry.Name())) // "stepmgr doctor" names any that stays.
	}
}

type location struct {
	serial uint64
	offset int64
}

// findRecords scans a damaged file for records, without trusting any page's header or links.
// It relies only on how a record begins, and on bbolt storing a value right after its key. A
// user's text cannot look like such a beginning, because its quotation marks are escaped.
func findRecords(file *os.File) ([]location, error) {
	const chunk = 64 << 10
	beginning := []byte(`{"job_key":"`)
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var found []location
	buffer := make([]byte, 8+chunk+len(beginning)-1)
	for offset := int64(0); offset < info.Size(); offset += chunk {
		n, _ := file.ReadAt(buffer, offset) // A bad block costs only the records near it.
		for at := 8; at < n; at++ {
			skip := bytes.Index(buffer[at:n], beginning)
			if skip < 0 {
				break
			}
			at += skip
			found = append(found, location{serialOf(buffer[:at]), offset + int64(at)})
		}
	}
	slices.SortStableFunc(found, func(a, b location) int { return cmp.Compare(a.serial, b.serial) })
	return found, nil
}

// copyRecords copies the records that findRecords finds to a new history. They include stale
// copies in free pages. insert skips the duplicates, and records that had been pruned are
// pruned again.
func copyRecords(old *os.File, path string) (saved uint64, err error) {
	const longestRecord = 16 << 20
	found, err := findRecords(old)
	if err != nil {
		return 0, err
	}
	db, err := Open(path)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	for len(found) > 0 && err == nil {
		err = db.bolt.Update(func(tx *bolt.Tx) error {
			for size := 0; len(found) > 0 && size < upkeepBytes; found = found[1:] {
				var record json.RawMessage
				if json.NewDecoder(io.NewSectionReader(old, found[0].offset, longestRecord)).Decode(&record) != nil {
					continue
				}
				if err := insert(tx, record); err != nil {
					return err
				}
				size += len(record)
			}
			saved = tx.Bucket(recordsBucket).Sequence()
			return nil
		})
	}
	return saved, err
}

// RescueCopies takes the copies of live steps from a file that Rebuild has set aside, as far
// as they can be reached. It has to follow the file's own links, because only those
// distinguish a current copy from a stale one. Following damaged links may crash the
// process.
func (db *DB) RescueCopies(damaged string) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	old, err := bolt.Open(damaged, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return
	}
	defer old.Close()
	for from := []byte(nil); ; {
		page, err := (&DB{old}).Copies(from)
		batch := Batch{Copies: map[string][]byte{}}
		for _, state := range page.Items {
			var step struct{ Record struct{ Key string } }
			if json.Unmarshal(state, &step) == nil && step.Record.Key != "" {
				batch.Copies[step.Record.Key] = state
			}
		}
		err = cmp.Or(err, db.bolt.Update(func(tx *bolt.Tx) error { return write(tx, batch) }))
		if from = page.Next; err != nil || len(from) == 0 {
			return
		}
	}
}
