package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// SpoolDir is the directory within the state directory that holds the queue.
const SpoolDir = "queue"

// A File is a file of the spool. If it has no Data, it does not exist, or is to be removed.
type File struct {
	Name string
	Data []byte
}

// WriteSpool replaces and removes files in order, in a way that survives a loss of
// power. If it fails, it may have done that for some of them.
func (d *Disk) WriteSpool(ctx context.Context, timeout time.Duration, files []File) error {
	request := message{Op: opWriteSpool}
	for _, file := range files {
		request.Files, request.items = append(request.Files, file.Name), append(request.items, file.Data)
	}
	_, err := d.call(ctx, spoolWriteLane, timeout, request)
	return err
}

// ReadSpool reads the first of the named files, and as many more as fit in one answer.
func (d *Disk) ReadSpool(ctx context.Context, timeout time.Duration, names ...string) (files []File, err error) {
	answer, err := d.call(ctx, spoolReadLane, timeout, message{Op: opReadSpool, Files: names})
	for i, data := range answer.items {
		files = append(files, File{names[i], data})
	}
	return files, err
}

// ListSpool returns the names of all files, sorted.
func (d *Disk) ListSpool(ctx context.Context, timeout time.Duration) ([]string, error) {
	answer, err := d.call(ctx, spoolReadLane, timeout, message{Op: opListSpool})
	return answer.Files, err
}

func answerSpool(dir string, r message) (message, error) {
	switch r.Op {
	case opWriteSpool:
		return message{}, writeSpool(dir, r)
	case opReadSpool:
		return readSpool(dir, r.Files)
	}
	var answer message
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		answer.Files = append(answer.Files, entry.Name())
	}
	return answer, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func writeSpool(dir string, r message) (err error) {
	if _, err := os.Stat(dir); err != nil {
		if err := errors.Join(os.MkdirAll(dir, 0o700), syncDir(filepath.Dir(dir))); err != nil {
			return err
		}
	}
	for i, name := range r.Files {
		if path := filepath.Join(dir, name); len(r.items[i]) == 0 {
			err = unlessAbsent(os.Remove(path))
		} else {
			err = replaceSynced(path, r.items[i])
		}
		if err != nil {
			return err
		}
	}
	return syncDir(dir)
}

func readSpool(dir string, names []string) (answer message, err error) {
	const enough = 1 << 20
	for size := 0; size < enough && len(names) > 0; names = names[1:] {
		data, err := os.ReadFile(filepath.Join(dir, names[0]))
		if unlessAbsent(err) != nil {
			return message{}, err
		}
		answer.items, size = append(answer.items, data), size+len(data)
	}
	return answer, nil
}
