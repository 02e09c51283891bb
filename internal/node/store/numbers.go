package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

// numbers hands out job numbers from a block that is reserved on disk. It notes the
// remaining numbers in the runtime directory, so that the next manager can use them without
// waiting for the disk.
type numbers struct {
	path    string
	disk    *disk.Disk
	timeout time.Duration

	mu        sync.Mutex
	left      disk.Numbers
	reserving *reservation
}

// A reservation is a request for the next block.
type reservation struct {
	began time.Time
	done  chan struct{}
	err   error
}

func openNumbers(path string, d *disk.Disk, timeout time.Duration) *numbers {
	n := &numbers{path: path, disk: d, timeout: timeout}
	var left disk.Numbers
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &left) == nil && left.Next > 0 && left.Next <= left.End {
		n.left = left
	}
	return n
}

// NextJobNumber returns a number that no job has had. It waits for the disk only
// if no reserved number is left.
func (s *Store) NextJobNumber(ctx context.Context) (uint64, error) {
	for {
		number, next, err := s.numbers.take()
		if number == 0 && err == nil {
			select {
			case <-next.done:
				err = next.err
			case <-time.After(s.numbers.timeout - time.Since(next.began)):
				err = s.disk.NoAnswer()
			case <-ctx.Done():
				err = s.disk.NoAnswer()
			}
		}
		if err != nil {
			return 0, fmt.Errorf("cannot reserve a job number: %w, or give the job an --id", err)
		} else if number != 0 {
			return number, nil
		}
	}
}

// take returns a number, or else 0 and the reservation to wait for.
func (n *numbers) take() (uint64, *reservation, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.left.End-n.left.Next <= disk.NumberBlock/2 && n.reserving == nil {
		n.reserving = &reservation{began: time.Now(), done: make(chan struct{})}
		go n.reserve(n.reserving, n.left)
	}
	if n.left.Next == n.left.End {
		return 0, n.reserving, nil
	}
	n.left.Next++
	data, err := json.Marshal(n.left)
	if err != nil || replaceFile(n.path, data) != nil {
		err = n.removeNote() // A stale note would make the next manager repeat this number.
	}
	return n.left.Next - 1, nil, err
}

func (n *numbers) removeNote() error {
	if err := os.Remove(n.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (n *numbers) reserve(r *reservation, held disk.Numbers) {
	block, err := n.disk.Reserve(context.Background(), disk.Forever, held)
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil && block.Next == n.left.End {
		n.left.End = block.End
	} else if err == nil {
		n.left = block
	}
	n.reserving, r.err = nil, err
	close(r.done)
}

// giveBack frees the numbers that are left, so that a reboot skips none.
func (n *numbers) giveBack(ctx context.Context, timeout time.Duration) error {
	n.mu.Lock()
	if r := n.reserving; r != nil {
		n.mu.Unlock()
		select {
		case <-r.done:
		case <-time.After(timeout - time.Since(r.began)):
			return n.disk.NoAnswer()
		}
		n.mu.Lock()
	}
	unused := n.left
	n.left = disk.Numbers{}
	err := n.removeNote()
	n.mu.Unlock()
	if err != nil || unused.Next == unused.End {
		return err
	}
	return n.disk.GiveBack(ctx, timeout, unused)
}
