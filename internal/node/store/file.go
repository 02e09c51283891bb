package store

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const temporarySuffix = ".new"

// replaceFile gives path new content, all or nothing. With durable it also
// survives a loss of power.
func replaceFile(path string, data []byte, durable bool) error {
	temporary := path + temporarySuffix
	err := writeFile(temporary, data, durable)
	if err == nil {
		err = unix.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary) // The first error is the one to report.
		return &fs.PathError{Op: "write", Path: path, Err: err}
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

// writeFile takes half the system calls of os.WriteFile, and a step saves several times.
func writeFile(path string, data []byte, durable bool) error {
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC | unix.O_CLOEXEC
	if durable {
		flags |= unix.O_SYNC
	}
	fd, err := unix.Open(path, flags, 0o600)
	if err != nil {
		return err
	}
	for n := 0; len(data) > 0 && err == nil; data = data[max(n, 0):] {
		n, err = unix.Write(fd, data)
	}
	return cmp.Or(err, unix.Close(fd))
}
