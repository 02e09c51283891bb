package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/node/spawn/inherit"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
	"github.com/stepmgr/stepmgr/internal/node/store/history"
	"github.com/stepmgr/stepmgr/migrate"
)

// The spool has two files for each submission, named by its id. Its command is written
// once and read at each start. Its state is small, and is replaced at each change.
const (
	commandSuffix = ".command"
	stateSuffix   = ".json"
	damagedSuffix = ".damaged"
	pauseFile     = "paused"
)

// One request to the disk helper has at most this many files, so that it is soon answered.
const (
	spoolBatchFiles = 100
	spoolBatchBytes = 8 << 20
)

// A Command is all that it takes to start a submitted job, its environment included.
type Command struct {
	Spec        api.StepSpec        `json:"spec"`
	Inheritance inherit.Inheritance `json:"inheritance"`
	// From has the cgroups of whoever submitted it, for direct placement.
	From migrate.Location `json:"from,omitempty"`
}

type spoolFile[T Command | queue.Submission | api.Pause] struct {
	Version int `json:"version"`
	Content *T  `json:"content"`
}

// A SpoolChange replaces or removes one file of the spool.
type SpoolChange = disk.File

func spoolChange[T Command | queue.Submission | api.Pause](name string, content *T) (SpoolChange, error) {
	if content == nil {
		return SpoolChange{Name: name}, nil
	}
	data, err := history.Encode(spoolFile[T]{formatVersion, content})
	return SpoolChange{Name: name, Data: data}, err
}

func decodeSpool[T Command | queue.Submission | api.Pause](data []byte) (*T, error) {
	var file spoolFile[T]
	switch err := json.Unmarshal(data, &file); {
	case file.Version > formatVersion:
		return nil, errNewer
	case err != nil:
		return nil, fmt.Errorf("is damaged (%w)", err)
	case file.Content == nil:
		return nil, errors.New("is damaged (fields are missing)")
	}
	return file.Content, nil
}

// SaveCommand must come before the first SaveSubmission of its id.
func SaveCommand(id string, command Command) (SpoolChange, error) {
	return spoolChange(id+commandSuffix, &command)
}

// SaveSubmission replaces the state of a submission.
func SaveSubmission(s *queue.Submission) (SpoolChange, error) {
	return spoolChange(s.ID+stateSuffix, s)
}

// SavePause takes nil for a queue that is not paused.
func SavePause(pause *api.Pause) (SpoolChange, error) { return spoolChange(pauseFile, pause) }

// RemoveSubmission removes all that is stored of a submission.
func RemoveSubmission(id string) []SpoolChange {
	return []SpoolChange{{Name: id + stateSuffix}, {Name: id + commandSuffix}}
}

func (s *Store) spoolDir() string { return filepath.Join(s.paths.State, disk.SpoolDir) }

// WriteSpool makes changes in order, and returns once they would survive a loss of power. If
// it fails, some of the changes may have been made, or may still be made. But they never
// take effect after those of a later call.
func (s *Store) WriteSpool(ctx context.Context, changes []SpoolChange) error {
	for len(changes) > 0 {
		count, size := 0, 0
		for ; count < min(len(changes), spoolBatchFiles) && size < spoolBatchBytes; count++ {
			size += len(changes[count].Data)
		}
		if err := s.disk.WriteSpool(ctx, s.timeouts.write, changes[:count]); err != nil {
			return fmt.Errorf("the queue cannot be saved in %s: %w", s.spoolDir(), err)
		}
		changes = changes[count:]
	}
	return nil
}

// ReadCommand reads what SaveCommand has stored. If that is lost for good, the error's code is api.InvalidArgument.
func (s *Store) ReadCommand(ctx context.Context, id string) (*Command, error) {
	files, err := s.disk.ReadSpool(ctx, s.timeouts.write, id+commandSuffix)
	if err != nil {
		return nil, err
	}
	command, err := decodeSpool[Command](files[0].Data)
	if err != nil {
		return nil, api.Errorf(api.InvalidArgument, "%s %v; submit the job again", filepath.Join(s.spoolDir(), files[0].Name), err)
	}
	return command, nil
}

// A Spool is what an earlier manager has left of its queue.
type Spool struct {
	Submissions []*queue.Submission
	Paused      *api.Pause
	// Cleanup sets damaged files aside, and removes what an unfinished submission has left.
	Cleanup []SpoolChange
}

// LoadSpool gives up soon on a disk that does not answer.
func (s *Store) LoadSpool(ctx context.Context) (spool Spool, err error) {
	names, err := s.disk.ListSpool(ctx, s.timeouts.start)
	var unread []string
	for _, name := range names {
		id, isCommand := strings.CutSuffix(name, commandSuffix)
		if _, hasState := slices.BinarySearch(names, id+stateSuffix); (isCommand && !hasState) || strings.HasSuffix(name, temporarySuffix) {
			spool.Cleanup = append(spool.Cleanup, SpoolChange{Name: name})
		} else if name == pauseFile || strings.HasSuffix(name, stateSuffix) {
			unread = append(unread, name)
		}
	}
	for err == nil && len(unread) > 0 {
		var files []disk.File
		files, err = s.disk.ReadSpool(ctx, s.timeouts.start, unread[:min(len(unread), spoolBatchFiles)]...)
		for _, file := range files {
			err = cmp.Or(err, s.addToSpool(&spool, file))
		}
		unread = unread[len(files):]
	}
	if err != nil {
		return Spool{}, fmt.Errorf("the queue cannot be read: %w", err)
	}
	return spool, nil
}

func (s *Store) addToSpool(spool *Spool, file disk.File) (err error) {
	id, isState := strings.CutSuffix(file.Name, stateSuffix)
	var submission *queue.Submission
	if !isState {
		spool.Paused, err = decodeSpool[api.Pause](file.Data)
	} else if submission, err = decodeSpool[queue.Submission](file.Data); err == nil && (submission.ID != id || !submission.Whole()) {
		err = errors.New("is damaged (fields are missing)")
	}
	switch path := filepath.Join(s.spoolDir(), file.Name); {
	case errors.Is(err, errNewer):
		return fmt.Errorf("%s %w", path, err)
	case !isState:
		// Even a damaged file means that the queue is paused.
		spool.Paused = cmp.Or(spool.Paused, &api.Pause{Since: s.now().Wall})
	case err != nil:
		s.log.Error(fmt.Sprintf("%s %v; it is kept as %s, and job %s must be submitted again", path, err, file.Name+damagedSuffix, id))
		spool.Cleanup = slices.Concat(spool.Cleanup, []SpoolChange{{Name: file.Name + damagedSuffix, Data: file.Data}}, RemoveSubmission(id))
	default:
		spool.Submissions = append(spool.Submissions, submission)
	}
	return nil
}

// RunID identifies the current runtime directory, and changes when that directory is lost.
// As long as it stays the same, each step that was ever allowed to run is either live, or
// has left a trace that ByKey or WasDamaged finds.
func (s *Store) RunID() (string, error) {
	path := filepath.Join(s.paths.Runtime, "run-id")
	id, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		id = []byte(rand.Text())
		err = replaceFile(path, id)
	}
	// Include the boot id, because a runtime directory that is not a tmpfs survives a reboot.
	return s.BootID() + "/" + string(id), err
}

// WasDamaged reports whether the live state of a step with a key was set aside.
func (s *Store) WasDamaged(key string) bool {
	_, err := os.Stat(s.livePath(key) + damagedSuffix)
	return err == nil
}
