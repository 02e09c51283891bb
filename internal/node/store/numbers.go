package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// numberBlock is how many job numbers one synced write reserves. A crash skips
// the rest of the block, and so never repeats a number.
const numberBlock = 100

type numberFile struct {
	Version int    `json:"version"`
	Next    uint64 `json:"next"`
}

// numbers has a file of its own, so that it outlives a damaged history.
type numbers struct {
	path string

	mu             sync.Mutex
	next, reserved uint64 // both 0 until the file has been read
}

// NextJobNumber returns a number that no job has had. It may wait for the disk.
func (s *Store) NextJobNumber() (uint64, error) {
	n := s.numbers
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.next == 0 {
		if err := n.read(); err != nil {
			return 0, err
		}
	}
	if n.next == n.reserved {
		if err := n.write(n.next + numberBlock); err != nil {
			return 0, fmt.Errorf("cannot reserve a job number: %w; free some space in %s, or give the job an --id", err, filepath.Dir(n.path))
		}
	}
	n.next++
	return n.next - 1, nil
}

func (n *numbers) read() error {
	saved := numberFile{Version: formatVersion, Next: 1}
	data, err := os.ReadFile(n.path)
	if err == nil {
		saved = numberFile{}
		err = json.Unmarshal(data, &saved)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if saved.Version > formatVersion {
		return fmt.Errorf("%s %w", n.path, errNewer)
	} else if err != nil || saved.Next == 0 {
		return fmt.Errorf(`%s is damaged; replace it with {"version":1,"next":N}, N being above every job number so far, or give the job an --id`, n.path)
	}
	n.next, n.reserved = saved.Next, saved.Next
	return nil
}

func (n *numbers) write(next uint64) error {
	data, err := json.Marshal(numberFile{Version: formatVersion, Next: next})
	if err == nil {
		err = os.MkdirAll(filepath.Dir(n.path), 0o700)
	}
	if err == nil {
		err = replaceFile(n.path, append(data, '\n'), true)
	}
	if err == nil {
		n.reserved = next
	}
	return err
}

// close gives back the rest of the block.
func (n *numbers) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.next == n.reserved {
		return nil
	}
	return n.write(n.next)
}
