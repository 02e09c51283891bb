package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A Dir is a cgroup's directory in a mounted hierarchy.
type Dir string

// Gone reports whether err means that a cgroup or its file does not exist.
// A file that was open when its cgroup was removed gives ENODEV.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV)
}

// File returns the path of a control file.
func (d Dir) File(name string) string { return string(d) + "/" + name }

// Child returns the directory of a child cgroup.
func (d Dir) Child(name string) Dir { return Dir(d.File(name)) }

// Parent returns the directory above d.
func (d Dir) Parent() Dir { return Dir(filepath.Dir(string(d))) }

// Lineage lists d and its ancestors, up to and including top.
func (d Dir) Lineage(top Dir) []Dir {
	lineage := []Dir{d}
	for len(d) > len(top) {
		d = d.Parent()
		lineage = append(lineage, d)
	}
	return lineage
}

// Has reports whether a control file exists. If a Shortage prevents the check, it returns
// true, so that the caller goes on to use the file and gets the real error.
func (d Dir) Has(name string) bool {
	err := unix.Access(d.File(name), unix.F_OK)
	return err == nil || Shortage(err)
}

// open bypasses os.File, which would register every control file with the
// runtime's poller only to read it once.
func (d Dir) open(name string, mode int) (int, error) {
	for {
		fd, err := unix.Open(d.File(name), mode|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// Read returns a control file's text without the final newline.
func (d Dir) Read(name string) (string, error) {
	fd, err := d.open(name, unix.O_RDONLY)
	if err != nil {
		return "", &fs.PathError{Op: "read", Path: d.File(name), Err: err}
	}
	defer unix.Close(fd)
	var text []byte
	// The chunk is small, because the stack of every step's monitor grows to hold it. It must
	// also stay well below a page: the kernel formats a list one page at a time, and a larger
	// read could come back short before the end of the file.
	var chunk [1024]byte
	for {
		n, err := unix.Read(fd, chunk[:])
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return "", &fs.PathError{Op: "read", Path: d.File(name), Err: err}
		case n < len(chunk):
			// The kernel fills the whole chunk if the file has that much left, so a short read
			// means the end of the file.
			return strings.TrimSpace(string(append(text, chunk[:n]...))), nil
		default:
			text = append(text, chunk[:n]...)
		}
	}
}

// Write writes value to a control file. It never creates one.
func (d Dir) Write(name, value string) error {
	fd, err := d.open(name, unix.O_WRONLY)
	if err == nil {
		defer unix.Close(fd)
		for {
			// The newline lets an empty value reach the kernel.
			if _, err = unix.Write(fd, []byte(value+"\n")); !errors.Is(err, unix.EINTR) {
				break
			}
		}
	}
	if err != nil {
		return fmt.Errorf("write %q to %s: %w", value, d.File(name), err)
	}
	return nil
}

// Expect fails unless a control file reads as want.
func (d Dir) Expect(name, want string) error {
	got, err := d.Read(name)
	if err == nil && got != want {
		return fmt.Errorf("%s reads %q, not %q", d.File(name), got, want)
	}
	return err
}

// Number reads a file that holds one number. It is nil if the file is missing
// or holds anything else, such as "max".
func (d Dir) Number(name string) *uint64 {
	n, _ := d.ReadNumber(name)
	return n
}

// ReadNumber is like Number, but returns an error in a Shortage, so that the caller does not
// mistake the shortage for a missing value. It returns no other error.
func (d Dir) ReadNumber(name string) (*uint64, error) {
	text, err := d.Read(name)
	if Shortage(err) {
		return nil, err
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return &n, nil
	}
	return nil, nil
}

// Counters is the content of a file of "key value" lines.
type Counters map[string]uint64

// Counters reads a file of "key value" lines and skips any other line.
func (d Dir) Counters(name string) (Counters, error) {
	text, err := d.Read(name)
	return parseCounters(text), err
}

func parseCounters(text string) Counters {
	return maps.Collect(eachCounter(text))
}

func eachCounter(text string) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for line := range strings.Lines(text) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			if n, err := strconv.ParseUint(value, 10, 64); err == nil && !yield(key, n) {
				return
			}
		}
	}
}

// Sum adds up the named counters. It is nil if none of them is present.
func (c Counters) Sum(keys ...string) *uint64 {
	var sum *uint64
	for _, key := range keys {
		if n, ok := c[key]; ok {
			if sum != nil {
				n += *sum
			}
			sum = &n
		}
	}
	return sum
}

// Make creates the cgroup unless it exists.
func (d Dir) Make() error {
	if err := os.Mkdir(string(d), 0o755); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
