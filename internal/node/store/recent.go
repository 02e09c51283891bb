package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// recentKeyCount is enough for minutes of the busiest node. A client repeats a
// request only within seconds of losing its manager.
const recentKeyCount = 1 << 15

// recentKeys remembers the keys of the latest records that went to the history, so that a
// repeated request is recognised even when the history does not answer. Its file in the
// runtime directory has the number of keys so far, followed by a ring buffer of their
// hashes.
type recentKeys struct {
	file *os.File

	mu   sync.Mutex
	data []byte
}

func hashKey(key string) uint64 {
	sum := sha256.Sum256([]byte(key))
	return binary.LittleEndian.Uint64(sum[:])
}

func openRecentKeys(path string) (*recentKeys, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	r := &recentKeys{file: file, data: make([]byte, 8+8*recentKeyCount)}
	if _, err := file.ReadAt(r.data, 0); err != nil && !errors.Is(err, io.EOF) {
		file.Close()
		return nil, err
	}
	// Allocate the space now, so that the file can be written even if the directory fills up.
	_ = unix.Fallocate(int(file.Fd()), 0, 0, int64(len(r.data)))
	return r, nil
}

func (r *recentKeys) has(key string) bool {
	hash := hashKey(key)
	r.mu.Lock()
	defer r.mu.Unlock()
	used := min(binary.LittleEndian.Uint64(r.data), recentKeyCount)
	for ring := r.data[8 : 8+8*used]; len(ring) >= 8; ring = ring[8:] {
		if binary.LittleEndian.Uint64(ring) == hash {
			return true
		}
	}
	return false
}

// add is called by the writer alone, which may therefore read r.data without the lock.
func (r *recentKeys) add(records []*waitingRecord) (err error) {
	if len(records) == 0 {
		return nil
	}
	for _, record := range records {
		count, hash := binary.LittleEndian.Uint64(r.data), hashKey(record.key)
		at := 8 + 8*(count%recentKeyCount)
		r.mu.Lock()
		binary.LittleEndian.PutUint64(r.data[at:], hash)
		binary.LittleEndian.PutUint64(r.data, count+1)
		r.mu.Unlock()
		if err == nil {
			_, err = r.file.WriteAt(r.data[at:at+8], int64(at))
		}
	}
	if err == nil {
		_, err = r.file.WriteAt(r.data[:8], 0)
	}
	return err
}

func (r *recentKeys) close() error { return r.file.Close() }
