package logout

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/logind"
)

var errNoAnswer = errors.New("logind has not answered")

// lingering keeps lingering turned on for this process's user while any job needs it. It
// turns lingering off only if it has turned it on itself.
type lingering struct {
	log       *slog.Logger
	requested chan struct{}

	mu   sync.Mutex
	jobs int
	// latest is the newest attempt, and waiting says that it has not begun.
	latest  *attempt
	waiting bool
}

// An attempt turns lingering on or off to match the number of jobs.
type attempt struct {
	asked time.Time
	done  chan struct{} // closed once err is set
	err   error
}

func newLingering(log *slog.Logger) *lingering {
	l := &lingering{log: log, requested: make(chan struct{}, 1)}
	go l.work()
	return l
}

func (l *lingering) hold() (release func()) {
	l.count(+1)
	return func() { l.count(-1) }
}

func (l *lingering) count(change int) {
	l.mu.Lock()
	l.jobs += change
	needed := change > 0 || l.jobs == 0
	l.mu.Unlock()
	if needed {
		l.request()
	}
}

func (l *lingering) request() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.waiting {
		l.latest, l.waiting = &attempt{asked: time.Now(), done: make(chan struct{})}, true
		cgroup.Notify(l.requested)
	}
}

// await returns the outcome of the latest attempt. The timeout counts from when that attempt
// was requested, so that successive starts do not each wait for a hung logind.
func (l *lingering) await(timeout time.Duration) error {
	l.mu.Lock()
	latest := l.latest
	l.mu.Unlock()
	select {
	case <-latest.done:
	case <-time.After(time.Until(latest.asked.Add(timeout))):
	}
	select {
	case <-latest.done:
		return latest.err
	default:
		return errNoAnswer
	}
}

func (l *lingering) work() {
	for range l.requested {
		l.mu.Lock()
		current, wanted := l.latest, l.jobs > 0
		l.waiting = false
		l.mu.Unlock()
		if wanted {
			current.err = withLogind(turnOn)
		} else if _, ours := readUndoUnit(); ours {
			if err := withLogind(turnOff); err != nil {
				l.log.Warn("cannot turn off the lingering that jobs needed; the next manager tries again", "error", err)
			}
		}
		close(current.done)
	}
}

// withLogind sets no deadline, since logind would still carry out a call that we had given up.
func withLogind(change func(conn logind.Conn, uid uint32, user logind.User) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	conn, err := logind.Connect(ctx)
	if err != nil {
		return err
	}
	uid := uint32(os.Geteuid())
	user, err := conn.User(uid)
	if err != nil {
		return err
	}
	return change(conn, uid, user)
}

func turnOn(conn logind.Conn, uid uint32, user logind.User) error {
	if user.Lingers {
		return nil
	}
	// Write the unit that undoes the lingering first, in case this process or the node dies.
	if err := writeUndoUnit(""); err != nil {
		return errors.Join(err, removeUndoUnit())
	} else if err := conn.SetLinger(uid, true); err != nil {
		return errors.Join(fmt.Errorf("logind refuses: %w", err), removeUndoUnit())
	}
	_ = writeUndoUnit(lingerStamp(user.Name)) // Without a stamp, the lingering counts as ours.
	return nil
}

func turnOff(conn logind.Conn, uid uint32, user logind.User) error {
	if stamp, _ := readUndoUnit(); user.Lingers && (stamp == "" || stamp == lingerStamp(user.Name)) {
		if err := conn.SetLinger(uid, false); err != nil {
			return err
		}
	}
	return removeUndoUnit()
}

// lingerStamp changes whenever somebody turns a user's lingering on, even if it is
// on already, because logind then touches its file. It is empty if that cannot be seen.
func lingerStamp(name string) string {
	info, err := os.Stat("/var/lib/systemd/linger/" + strings.ReplaceAll(name, `\`, `\\`))
	if err != nil {
		return ""
	}
	return info.ModTime().UTC().Format(time.RFC3339Nano)
}
