package output

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// droppedNotice begins a file that was cut on a filesystem without holes.
	droppedNotice = "stepmgr: the output before this line was dropped\n"
	// maxRewrittenBytes is the most that is kept of such a file at each cut.
	maxRewrittenBytes = 1 << 20
)

// allocated is what a file takes of its disk, which leaves out its holes.
func allocated(stat *unix.Stat_t) int64 { return stat.Blocks * 512 }

// trim frees all of a file except its last keep bytes. The file's length and its writers'
// positions stay as they are. over says that the step has ended, so that no task writes any
// more.
func trim(path string, keep int64, over bool) error {
	// Without O_NONBLOCK, the owner's lease on the file would hold this up.
	file, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	fd := int(file.Fd())
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	// fallocate can reserve space beyond the end of the file, and only a truncation frees that.
	// But a truncation loses what is written at the same moment, and XFS reserves some space by
	// itself for a writer. So a live file is truncated only if its reserved space is far larger
	// than its data.
	data, err := file.Seek(0, unix.SEEK_DATA)
	if err != nil {
		data = stat.Size
	}
	if reserved := allocated(&stat) - (stat.Size - data); (over && reserved > keep/16) || reserved > 4*max(keep, stat.Size-data) {
		if err := file.Truncate(stat.Size); err != nil {
			return err
		}
	}
	// Round down to whole blocks, since a hole in part of a block frees nothing.
	block := max(int64(stat.Blksize), 1)
	head := (stat.Size - keep) / block * block
	if head <= 0 {
		return nil
	}
	err = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, head)
	if errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return rewriteTail(file, stat.Size, min(keep/2, maxRewrittenBytes))
	} else if err != nil {
		return &fs.PathError{Op: "punch a hole in", Path: path, Err: err}
	}
	return nil
}

// rewriteTail empties a file and appends its last bytes again. What a task writes
// meanwhile is lost, or comes before them.
func rewriteTail(file *os.File, size, keep int64) error {
	tail, err := io.ReadAll(io.NewSectionReader(file, size-keep, keep))
	if err != nil {
		return err
	}
	if err := file.Truncate(0); err != nil {
		return err
	}
	_, err = file.Write(append([]byte(droppedNotice), tail...))
	return err
}
