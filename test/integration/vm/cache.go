package vm

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// CacheDir returns the directory of images and snapshots, creating it if
// needed: $STEPMGR_VM_CACHE, or stepmgr in the user's cache directory.
func CacheDir() (string, error) {
	dir := os.Getenv("STEPMGR_VM_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		dir = filepath.Join(base, "stepmgr")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o755)
}

// An entry is a finished directory in the cache. While it is open, a shared
// lock keeps a checkout with another recipe from removing it as stale.
type entry struct{ dir *os.File }

func (e entry) path(name string) string { return filepath.Join(e.dir.Name(), name) }
func (e entry) close()                  { e.dir.Close() }

// cached opens the entry name/hash(inputs). If there is none, build fills an
// empty directory, which becomes the entry only on success. Entries of the
// same name that were built from other inputs are removed.
func cached(ctx context.Context, name string, inputs []string, build func(dir string) error) (entry, error) {
	root, err := CacheDir()
	if err != nil {
		return entry{}, err
	}
	parent := filepath.Join(root, name)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return entry{}, err
	}
	guard, err := lock(ctx, parent, unix.LOCK_EX)
	if err != nil {
		return entry{}, err
	}
	defer guard.Close()

	key := fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", inputs)))
	if err := removeStale(ctx, parent, key); err != nil {
		return entry{}, err
	}
	dir := filepath.Join(parent, key)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := buildAtomically(dir, build); err != nil {
			return entry{}, err
		}
	}
	held, err := lock(ctx, dir, unix.LOCK_SH)
	return entry{held}, err
}

func buildAtomically(dir string, build func(dir string) error) error {
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return err
	}
	if err := build(partial); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, dir)
}

// removeStale removes everything in parent but keep and the entries in use.
// The caller holds the lock on parent.
func removeStale(ctx context.Context, parent, keep string) error {
	siblings, err := os.ReadDir(parent)
	if err != nil {
		return err
	}
	for _, sibling := range siblings {
		if sibling.Name() == keep {
			continue
		}
		path := filepath.Join(parent, sibling.Name())
		unused, err := lock(ctx, path, unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			continue
		}
		if err != nil {
			return err
		}
		if err := errors.Join(os.RemoveAll(path), unused.Close()); err != nil {
			return err
		}
	}
	return nil
}

// lock takes a flock on path, which lasts until the file is closed.
func lock(ctx context.Context, path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	locked := make(chan error)
	go func() {
		// flock cannot be interrupted, so let go of a lock that comes too late.
		select {
		case locked <- unix.Flock(int(f.Fd()), how):
		case <-ctx.Done():
			f.Close()
		}
	}()
	select {
	case err = <-locked:
		if err == nil {
			return f, nil
		}
		f.Close()
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	return nil, fmt.Errorf("lock %s: %w", path, err)
}
