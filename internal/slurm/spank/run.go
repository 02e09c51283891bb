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

// A run is one execution of a job on this node, from prolog to epilog. A requeued job
// keeps its number, but starts a new run.
type run struct {
	// Key is the key of the stepmgr job. All steps use it, so that they share one job, and
	// so that none of them creates the job again after it was cancelled.
	Key string `json:"key"`
	// GPUs come from the prolog, which is the only callback whose environment the user cannot set.
	GPUs string `json:"gpus"`
}

// endedSuffix marks the file of a run whose epilog has begun.
const endedSuffix = ".ended"

func (c Callback) runFile() string { return filepath.Join(c.Runs, c.ID.Job) }

// prolog records the start of a run. It does not call the manager, so it works even while
// the manager is down.
func (c Callback) prolog() error {
	// If the epilog of an earlier run was never called, retire that run now, so that this
	// one gets a new key.
	if err := c.retireRun(); err != nil {
		return err
	}
	return c.beginRun(c.Job.GPUs)
}

// beginRun creates the run's file atomically, unless it already exists.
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

// currentRun returns the job's run. It creates one if the job's prolog ran before the
// plugin was installed.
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
