package disk

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stepmgr/stepmgr/internal/node/store/history"
)

// NumberBlock is how many job numbers one synced write reserves.
const NumberBlock = 100

// Numbers are the job numbers from Next up to, but not including, End.
type Numbers struct {
	Next uint64 `json:"next"`
	End  uint64 `json:"end"`
}

// The numbers have a file of their own, so that they outlive a damaged history.
const (
	numberFileName = "job-number"
	numberVersion  = 1
)

type numberFile struct {
	Version int    `json:"version"`
	Next    uint64 `json:"next"`
}

// reserve returns a new block, above the numbers that the manager already has.
func reserve(dir string, held Numbers) (Numbers, error) {
	next, err := readNumber(dir)
	if err != nil {
		return Numbers{}, err
	}
	next = max(next, held.End)
	if err := writeNumber(dir, next+NumberBlock); err != nil {
		return Numbers{}, fmt.Errorf("%w; free some space in %s", err, dir)
	}
	return Numbers{next, next + NumberBlock}, nil
}

// giveBack frees unused numbers, unless later ones have been reserved since.
func giveBack(dir string, unused Numbers) error {
	if next, err := readNumber(dir); err != nil || next != unused.End {
		return err
	}
	return writeNumber(dir, unused.Next)
}

func readNumber(dir string) (uint64, error) {
	path := filepath.Join(dir, numberFileName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 1, nil
	} else if err != nil {
		return 0, fmt.Errorf("%w; see \"stepmgr doctor\"", err)
	}
	var saved numberFile
	if err = json.Unmarshal(data, &saved); saved.Version > numberVersion {
		return 0, fmt.Errorf("%s %w", path, history.ErrNewer)
	} else if err != nil || saved.Next == 0 {
		return 0, fmt.Errorf(`%s is damaged; replace it with {"version":1,"next":N}, N being above every job number so far`, path)
	}
	return saved.Next, nil
}

// writeNumber replaces the file atomically, in a way that survives a loss of power.
func writeNumber(dir string, next uint64) error {
	data, err := json.Marshal(numberFile{Version: numberVersion, Next: next})
	if err = cmp.Or(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if err := replaceSynced(filepath.Join(dir, numberFileName), append(data, '\n')); err != nil {
		return err
	}
	return syncDir(dir)
}
