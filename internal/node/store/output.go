package store

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/output"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

const (
	// firstExpiryAfter is how long a manager that has had no detached step waits before it
	// looks for old output. Most on-demand managers have exited by then, and so never start
	// the helper.
	firstExpiryAfter = time.Minute
	// outputRestartPause keeps a helper that is killed again and again from being restarted in a tight loop.
	outputRestartPause = 200 * time.Millisecond
	// outputRetryPause spaces out the attempts to reach a helper that keeps failing.
	outputRetryPause = 10 * time.Second
)

// Outputs has the output helper create and bound the files of kept output. It knows which
// files are live, and tells each new helper. Trouble with the output disk does not affect
// the Store. It is safe for concurrent use.
type Outputs struct {
	dir     string
	disk    disk.Output
	log     *slog.Logger
	timeout time.Duration
	changed chan struct{}

	mu         sync.Mutex
	bounds     output.Bounds
	lastSerial uint64
	// live also has the files in ended, until the helper has heard of their end.
	live  map[uint64]output.File
	ended []output.File
	// used says that this manager has had a file to keep.
	used bool
}

// NewOutputs returns the kept output that belongs to the store's manager. Call Run once all
// live files have been resumed.
func (s *Store) NewOutputs() *Outputs {
	return &Outputs{
		dir: s.paths.Output, disk: disk.NewOutput(s.paths, s.timeouts.replace, s.log), log: s.log,
		timeout: s.timeouts.write, changed: make(chan struct{}, 1), live: map[uint64]output.File{},
	}
}

// SetBounds changes the bounds, also for the files that exist.
func (o *Outputs) SetBounds(bounds output.Bounds) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.bounds = bounds; o.used {
		cgroup.Notify(o.changed)
	}
}

// Create makes a step's file, and returns its path. Unless it fails, End must follow.
func (o *Outputs) Create(ctx context.Context, uid uint32, key string) (output.File, string, error) {
	file, bounds := o.add(uid, key)
	// Wait long enough that a busy disk does not cost the job its output, but not so long
	// that a hung disk makes its start fail.
	timeout := o.timeout
	if deadline, has := ctx.Deadline(); has {
		timeout = min(timeout, time.Until(deadline)/3)
	}
	begun, err := o.disk.Change(ctx, timeout, disk.OutputChange{Bounds: bounds, Create: &file})
	if err != nil {
		o.End(file, false) // A disk that hangs may still create the file later.
	} else if !begun {
		cgroup.Notify(o.changed)
	}
	return file, file.Path(o.dir), err
}

// Resume bounds the file of a step that an earlier manager has started. End must follow.
func (o *Outputs) Resume(uid uint32, key string) output.File {
	defer cgroup.Notify(o.changed)
	file, _ := o.add(uid, key)
	return file
}

func (o *Outputs) add(uid uint32, key string) (output.File, output.Bounds) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastSerial++
	file := output.File{UID: uid, Key: key, Serial: o.lastSerial}
	o.live[file.Serial], o.used = file, true
	return file, o.bounds
}

// End says that a file's step is over. The file is removed if the step never ran. End does not wait.
func (o *Outputs) End(file output.File, ran bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	file.NeverRan = !ran
	o.ended = append(o.ended, file)
	cgroup.Notify(o.changed)
}

// Run keeps a helper running and up to date, until ctx ends.
func (o *Outputs) Run(ctx context.Context) {
	defer o.disk.Close()
	var lost <-chan struct{}
	for timer := time.After(firstExpiryAfter); ; {
		select {
		case <-o.changed:
		case <-timer:
		case <-lost:
			lost, timer = nil, time.After(outputRestartPause)
			continue
		case <-ctx.Done():
			return
		}
		if err := o.inform(ctx); err == nil {
			lost, timer = o.disk.Lost(), nil
		} else if ctx.Err() == nil {
			o.log.Error("kept output is not being bounded", "error", err)
			lost, timer = nil, time.After(outputRetryPause)
		}
	}
}

// inform tells the helper which files' steps have ended. A new helper is first told which
// files are live.
func (o *Outputs) inform(ctx context.Context) error {
	// Each request must fit in one message, however long the disk has hung.
	const mostEnds = 10_000
	for begin := false; ; {
		o.mu.Lock()
		o.used = true
		change := disk.OutputChange{Bounds: o.bounds, Begin: begin, Ended: slices.Clone(o.ended[:min(len(o.ended), mostEnds)])}
		if begin {
			change.Live = slices.Collect(maps.Values(o.live))
		}
		o.mu.Unlock()
		begun, err := o.disk.Change(ctx, disk.Forever, change)
		if err != nil {
			return err
		}
		if begin = !begun; begun && o.forgetEnded(len(change.Ended)) == 0 {
			return nil
		}
	}
}

// forgetEnded drops the first count entries of ended, and returns how many are left.
func (o *Outputs) forgetEnded(count int) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, file := range o.ended[:count] {
		delete(o.live, file.Serial)
	}
	o.ended = slices.Delete(o.ended, 0, count)
	return len(o.ended)
}
