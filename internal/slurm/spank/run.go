package spank

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// A run is one stay of a job on this node, from prolog to epilog. A requeued job
// has the same number and another run.
type run struct {
	// Key is that of the stepmgr job. With it all steps make the same job, and
	// none makes it again once it was cancelled.
	Key string `json:"key"`
	// GPUs come from the prolog, the one callback whose environment the user cannot set.
	GPUs string `json:"gpus"`
}

// endedSuffix marks the file of a run whose epilog has begun.
const endedSuffix = ".ended"

func (c Callback) runFile() string { return filepath.Join(c.Runs, c.ID.Job) }

// prolog asks nothing of the manager, so the run is noted even if that is down for a while.
func (c Callback) prolog() error {
	// A run whose epilog never came must not lend its key to this one.
	if err := c.retireRun(); err != nil {
		return err
	}
	return c.beginRun(c.Job.GPUs)
}

// beginRun writes the run's file whole, unless there is one.
func (c Callback) beginRun(gpus string) error {
	r := run{Key: rand.Text(), GPUs: gpus}
	text, err := json.Marshal(r)
	draft := filepath.Join(c.Runs, "."+r.Key)
	defer os.Remove(draft)
	if err := errors.Join(err, os.MkdirAll(c.Runs, 0o700), os.WriteFile(draft, text, 0o600)); err != nil {
		return err
	}
	if err := os.Link(draft, c.runFile()); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// currentRun also serves a job whose prolog ran before the plugin was there.
func (c Callback) currentRun() (run, error) {
	r, err := readRun(c.runFile())
	if !errors.Is(err, fs.ErrNotExist) {
		return r, err
	}
	if err := c.beginRun(""); err != nil {
		return run{}, err
	}
	return readRun(c.runFile())
}

func readRun(path string) (r run, err error) {
	text, err := os.ReadFile(path)
	if err == nil && (json.Unmarshal(text, &r) != nil || r.Key == "") {
		err = fmt.Errorf("%s is damaged; remove it", path)
	}
	return r, err
}

// retireRun marks the job's run as over, if it has one.
func (c Callback) retireRun() error {
	r, err := readRun(c.runFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.Rename(c.runFile(), c.runFile()+"."+r.Key+endedSuffix)
}
