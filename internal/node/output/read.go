package output

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

const chunkBytes = 64 << 10

// A Reader reads a file that a task may still write, and whose head may be dropped at any moment.
type Reader struct {
	*os.File
	offset int64
}

// Open opens the output of a job with the caller's own rights. The job's owner may have put
// anything at the path, so Open accepts only a regular file. If the caller is not the owner,
// the file must also belong to the owner.
func Open(path string, owner uint32) (*Reader, error) {
	// O_PATH neither waits for a FIFO nor wakes a device.
	handle, err := os.OpenFile(path, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	info, err := handle.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file, so nothing can be read back from it", path)
	case int(owner) != os.Geteuid() && info.Sys().(*syscall.Stat_t).Uid != owner:
		return nil, fmt.Errorf("%s does not belong to the job's owner; if you trust it, read it yourself", path)
	}
	file, err := os.Open("/proc/self/fd/" + strconv.Itoa(int(handle.Fd())))
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: errors.Unwrap(err)}
	}
	return &Reader{File: file}, nil
}

// dataFrom returns the first offset, at or after the given one, that is not in a hole.
func (r *Reader) dataFrom(offset, size int64) int64 {
	data, err := r.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return max(size, offset)
	} else if err != nil {
		return offset // The filesystem does not support holes.
	}
	return data
}

// SkipToLast leaves only the last lines to be read, and of those at most maxBytes.
func (r *Reader) SkipToLast(lines int, maxBytes int64) error {
	info, err := r.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	if lines == 0 {
		r.offset = size
		return nil
	}
	r.offset = max(size-maxBytes, 0)
	buffer := make([]byte, chunkBytes)
	// The last byte belongs to the last line, whether it is a newline or not.
	for end := size - 1; ; {
		begin := max(end-chunkBytes, r.dataFrom(r.offset, size))
		if begin >= end {
			return nil
		}
		read, err := r.ReadAt(buffer[:end-begin], begin)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for at := bytes.LastIndexByte(buffer[:read], '\n'); at >= 0; at = bytes.LastIndexByte(buffer[:at], '\n') {
			if lines--; lines == 0 {
				r.offset = begin + int64(at) + 1
				return nil
			}
		}
		end = begin
	}
}

// CopyNew copies what has not been read, up to the file's present end. It calls
// dropped with the length of each part that is no longer there.
func (r *Reader) CopyNew(out io.Writer, dropped func(bytes int64)) error {
	info, err := r.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	if size < r.offset {
		r.offset = 0 // The file has been emptied.
	}
	buffer := make([]byte, min(chunkBytes, size-r.offset))
	for afterHole := false; r.offset < size; {
		read, err := r.ReadAt(buffer, r.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if read == 0 {
			return nil
		}
		// Looking for the hole after reading also catches one that was made meanwhile.
		if data := r.dataFrom(r.offset, size); data > r.offset {
			dropped(data - r.offset)
			r.offset, afterHole = data, true
			continue
		}
		chunk := buffer[:read]
		if r.offset += int64(read); afterHole {
			// A hole that ends within a large page leaves zeros that count as data.
			chunk = bytes.TrimLeft(chunk, "\x00")
			afterHole = len(chunk) == 0
		}
		if _, err := out.Write(chunk); err != nil {
			return err
		}
	}
	return nil
}
