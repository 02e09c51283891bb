package store

import (
	"cmp"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const temporarySuffix = ".new"

// replaceFile atomically replaces the content of a file in the runtime directory.
func replaceFile(path string, data []byte) error {
	temporary := path + temporarySuffix
	err := writeFile(temporary, data)
	if err == nil {
		err = unix.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary) // The first error is the one to report.
		return &fs.PathError{Op: "write", Path: path, Err: err}
	}
	return nil
}

// writeFile makes half as many system calls as os.WriteFile, which matters because a step
// saves several times.
func writeFile(path string, data []byte) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	for n := 0; len(data) > 0 && err == nil; data = data[max(n, 0):] {
		n, err = unix.Write(fd, data)
	}
	return cmp.Or(err, unix.Close(fd))
}
