package commands

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// A reportFile is the file of --report. It is opened before the command runs, so that a bad
// path does not waste a run. It is changed only once there is a record. The methods do
// nothing on a nil receiver.
type reportFile struct {
	file *os.File
	// unused says that we have created the file, and that it is still empty.
	unused bool
}

func openReport(path string) (*reportFile, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		return &reportFile{file: os.Stdout}, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	unused := err == nil
	if errors.Is(err, fs.ErrExist) {
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	}
	if err != nil {
		return nil, fmt.Errorf("--report: %w; name a file that you may write", err)
	}
	return &reportFile{file: file, unused: unused}, nil
}

func (r *reportFile) write(record api.Record) error {
	if r == nil {
		return nil
	}
	r.unused = false
	info, err := r.file.Stat()
	if err == nil && info.Mode().IsRegular() && !isOutput(info) {
		err = r.file.Truncate(0)
	}
	if err == nil {
		err = errors.Join(writeJSON(r.file, record, true), r.file.Close())
	}
	if err != nil && record.Placement == api.PlacementNone {
		return fmt.Errorf("--report: %w; no manager has a copy of the record, whose outcome was: %s", err, explain.Outcome(record))
	} else if err != nil {
		return fmt.Errorf("--report: %w; \"stepmgr status --json %s\" has the record", err, record.ID)
	}
	return nil
}

// isOutput reports whether a file is our standard output or error, as with --report
// /dev/stdout. Such a file must not be truncated.
func isOutput(file fs.FileInfo) bool {
	for _, output := range []*os.File{os.Stdout, os.Stderr} {
		if info, err := output.Stat(); err == nil && os.SameFile(info, file) {
			return true
		}
	}
	return false
}

func (r *reportFile) close() {
	if r == nil {
		return
	}
	r.file.Close()
	if r.unused {
		r.unused = false
		_ = os.Remove(r.file.Name()) // An empty file that stays is no reason to hide the real error.
	}
}
