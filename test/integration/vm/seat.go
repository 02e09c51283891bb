package vm

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Seats names the machines that may run at once among all processes that share
// a cache. STEPMGR_VM_SEATS replaces the two usual ones with its own list.
func Seats() []string {
	if seats := os.Getenv("STEPMGR_VM_SEATS"); seats != "" {
		return strings.Split(seats, ",")
	}
	return []string{"1", "2"}
}

// takeSeat waits for any free seat, which is ours until the file is closed.
func takeSeat(ctx context.Context) (*os.File, error) {
	cache, err := CacheDir()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	seats := Seats()
	taken, failed := make(chan *os.File), make(chan error, len(seats))
	for _, name := range seats {
		go func() {
			path := filepath.Join(cache, "seats", name)
			errMake := os.MkdirAll(path, 0o755)
			seat, err := lock(ctx, path, unix.LOCK_EX)
			if err != nil {
				failed <- errors.Join(errMake, err)
				return
			}
			select {
			case taken <- seat:
			case <-ctx.Done():
				seat.Close()
			}
		}()
	}
	select {
	case seat := <-taken:
		return seat, nil
	case err := <-failed:
		return nil, err
	}
}
