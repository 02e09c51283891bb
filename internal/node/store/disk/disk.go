// Package disk isolates the manager from the disk of its state directory.
//
// A helper process does all the work in that directory. If the disk hangs, or a damaged
// database crashes the helper or makes it allocate too much, the manager sees only a failed
// call, and starts another helper.
package disk

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stepmgr/stepmgr/internal/base/paths"
)

const (
	// attempts is enough for two crashes, and one more while the history is rebuilt.
	attempts = 4
	// failurePause keeps a helper that always fails from being restarted for every call.
	failurePause = 2 * time.Second
	// A second crash within crashWindow is blamed on the database.
	crashWindow = time.Minute
	// Forever is the timeout of a call that only its context can end.
	Forever time.Duration = math.MaxInt64
)

var errClosed = errors.New("the manager is stopping")

// A Disk gives the manager access to its state directory. It is safe for concurrent use.
//
// Each call has a timeout. The call fails once the helper has spent that long on one request in
// the call's lane, which may be an earlier caller's request. So when the disk is known to hang,
// calls fail at once.
type Disk struct {
	role role
	log  *slog.Logger
	// replaceAfter is how long a helper may be silent without waiting for the disk.
	replaceAfter time.Duration
	queues       [laneCount]queue

	mu        sync.Mutex
	helper    *process
	closed    bool
	crashedAt time.Time
	damage    string
	// hangs counts the consecutive helpers that were replaced for not answering. Each doubles
	// the time that the next helper gets.
	hangs    int
	failure  error
	failedAt time.Time
}

// A role says which helper a Disk has.
type role struct {
	name string
	// variable passes dir to the helper, and so tells it its role.
	variable, dir string
	lockPath      string
	lanes         lane
}

// A queue gives a lane to one caller after another.
type queue struct {
	turn  chan struct{}
	since atomic.Pointer[time.Time] // nil while no request is under way
}

func (q *queue) waited() time.Duration {
	if since := q.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// New returns a Disk, which starts its helper when first needed.
func New(p paths.Paths, replaceAfter time.Duration, log *slog.Logger) *Disk {
	return newDisk(role{HelperName, stateVariable, p.State, filepath.Join(p.Runtime, "disk.lock"), laneCount}, replaceAfter, log)
}

func newDisk(r role, replaceAfter time.Duration, log *slog.Logger) *Disk {
	d := &Disk{role: r, replaceAfter: replaceAfter, log: log}
	for l := range d.queues {
		d.queues[l].turn = make(chan struct{}, 1)
	}
	return d
}

// Close ends the helper. It does not wait for one that hangs.
func (d *Disk) Close() {
	d.mu.Lock()
	helper := d.helper
	d.closed = true
	d.mu.Unlock()
	if helper == nil {
		return
	}
	const exitTimeout = time.Second
	hung := d.Silence(exitTimeout) != nil
	if helper.end(fate{reason: errClosed.Error()}); !hung {
		select {
		case <-helper.reaped:
		case <-time.After(exitTimeout):
		}
	}
}

// Silence returns an error if some request has been under way for longer than the timeout.
func (d *Disk) Silence(timeout time.Duration) error {
	for l := range d.queues {
		if d.queues[l].waited() > timeout {
			return d.NoAnswer()
		}
	}
	return nil
}

// NoAnswer returns the error of a call that has timed out.
func (d *Disk) NoAnswer() error {
	return fmt.Errorf("%s does not answer; check its disk", d.role.dir)
}

// HelperPID returns the pid of the present helper, or 0.
func (d *Disk) HelperPID() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.helper == nil {
		return 0
	}
	return d.helper.os.Pid
}

// call sends a request, and waits for its answer. If call gives up, the request stays under
// way, and keeps the lane busy.
func (d *Disk) call(ctx context.Context, l lane, timeout time.Duration, request message) (message, error) {
	type result struct {
		answer message
		err    error
	}
	q, done := &d.queues[l], make(chan result, 1)
	for turn := q.turn; ; {
		left := timeout - q.waited()
		if left <= 0 {
			return message{}, d.NoAnswer()
		}
		select {
		case turn <- struct{}{}:
			turn = nil
			q.since.Store(new(time.Now()))
			go func() {
				answer, err := d.ask(l, request)
				q.since.Store(nil)
				<-q.turn
				done <- result{answer, err}
			}()
		case r := <-done:
			return r.answer, r.err
		case <-ctx.Done():
			return message{}, fmt.Errorf("gave up waiting for %s: %w", d.role.dir, ctx.Err())
		case <-time.After(left):
		}
	}
}

// ask sends a request to the helper. If the helper is lost, ask repeats the request with a new
// one.
func (d *Disk) ask(l lane, request message) (message, error) {
	for attempt := 1; ; attempt++ {
		helper, replaceAfter, err := d.liveHelper()
		if err != nil {
			return message{}, err
		}
		answer, err := helper.exchange(l, request, replaceAfter)
		if err != nil && attempt < attempts {
			continue
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		if err != nil {
			d.failure, d.failedAt = fmt.Errorf("%s keeps failing (%s); see the manager's log", d.role.name, helper.fate.Load().reason), time.Now()
			return message{}, d.failure
		}
		if d.hangs = 0; answer.Notice != "" {
			d.log.Error(answer.Notice)
		}
		if answer.Error != "" {
			return message{}, errors.New(answer.Error)
		}
		return answer, nil
	}
}

// liveHelper returns the helper, and starts one if there is none. It also returns how long the
// helper may take to answer before it is replaced.
func (d *Disk) liveHelper() (*process, time.Duration, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, 0, errClosed
	}
	if d.helper != nil && d.helper.fate.Load() != nil {
		d.noteLoss(*d.helper.fate.Load())
		d.helper = nil
	}
	if d.helper == nil {
		if time.Since(d.failedAt) < failurePause {
			return nil, 0, d.failure
		}
		var err error
		d.helper, err = startProcess(d.role, d.role.variable+"="+d.role.dir, lockVariable+"="+d.role.lockPath, damageVariable+"="+d.damage)
		if err != nil {
			return nil, 0, fmt.Errorf("cannot start %s: %w", d.role.name, err)
		}
		d.damage = ""
	}
	return d.helper, d.replaceAfter << min(d.hangs, 6), nil
}

// noteLoss decides what the next helper must do differently. d.mu must be held.
func (d *Disk) noteLoss(f fate) {
	d.log.Warn(fmt.Sprintf("%s was lost (%s), and is started again", d.role.name, f.reason))
	switch {
	case f.hung:
		d.hangs++
	case f.crashed && time.Since(d.crashedAt) < crashWindow:
		d.damage, d.crashedAt = fmt.Sprintf("is damaged (%q)", f.reason), time.Time{}
	case f.crashed:
		d.crashedAt = time.Now()
	}
}
