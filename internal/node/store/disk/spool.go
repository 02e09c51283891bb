package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// SpoolDir is the directory within the state directory that holds the queue.
const SpoolDir = "queue"

// A File is one of the spool's. Without Data it is absent, or is to be removed.
type File struct {
	Name string
	Data []byte
}

// spoolPageBytes is the size at which a listing is cut.
const spoolPageBytes = 1 << 20

// WriteSpool replaces and removes files in order, in a way that survives a loss of
// power. If it fails, it may have done that for some of them.
func (d *Disk) WriteSpool(ctx context.Context, patience time.Duration, files []File) error {
	request := message{Op: opWriteSpool}
	for _, file := range files {
		request.Files, request.items = append(request.Files, file.Name), append(request.items, file.Data)
	}
	_, err := d.call(ctx, spoolWriteLane, patience, request)
	return err
}

// ReadSpool returns a file's content, which is empty if there is no such file.
func (d *Disk) ReadSpool(ctx context.Context, patience time.Duration, name string) ([]byte, error) {
	answer, err := d.call(ctx, spoolReadLane, patience, message{Op: opReadSpool, Name: name})
	if err != nil {
		return nil, err
	}
	return answer.items[0], nil
}

// ListSpool returns some of the files whose names come after the given one, in order.
// It reads those that have a suffix. The last page has no file.
func (d *Disk) ListSpool(ctx context.Context, patience time.Duration, after, suffix string) (files []File, err error) {
	answer, err := d.call(ctx, spoolReadLane, patience, message{Op: opListSpool, Cursor: []byte(after), Name: suffix})
	for i, name := range answer.Files {
		files = append(files, File{name, answer.items[i]})
	}
	return files, err
}

func answerSpool(dir string, r message) (message, error) {
	switch r.Op {
	case opWriteSpool:
		return message{}, writeSpool(dir, r)
	case opListSpool:
		return listSpool(dir, string(r.Cursor), r.Name)
	}
	data, err := os.ReadFile(filepath.Join(dir, r.Name))
	return message{items: [][]byte{data}}, unlessAbsent(err)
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

func listSpool(dir, after, suffix string) (page message, err error) {
	entries, err := os.ReadDir(dir)
	size := 0
	for _, entry := range entries {
		var data []byte
		if name := entry.Name(); name <= after {
			continue
		} else if strings.HasSuffix(name, suffix) {
			if data, err = os.ReadFile(filepath.Join(dir, name)); err != nil {
				return message{}, err
			}
		}
		page.Files, page.items = append(page.Files, entry.Name()), append(page.items, data)
		if size += len(data); size >= spoolPageBytes {
			break
		}
	}
	return page, unlessAbsent(err)
}
