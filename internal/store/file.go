package store

import (
	"errors"
	"os"
	"path/filepath"
)

const temporarySuffix = ".new"

// replaceFile gives path new content, all or nothing. With durable it also
// survives a loss of power.
func replaceFile(path string, data []byte, durable bool) error {
	temporary := path + temporarySuffix
	flags := os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	if durable {
		flags |= os.O_SYNC
	}
	file, err := os.OpenFile(temporary, flags, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary) // The first error is the one to report.
		return err
	}
	if !durable {
		return nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
