package logout

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/logind"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	// retryPause is well below the 10 seconds that logind waits by default before it cleans up.
	retryPause = 3 * time.Second
	// releaseDelay lets jobs that follow each other share one session.
	releaseDelay = 2 * time.Second
	unitTimeout  = 30 * time.Second
)

// sessions holds a session for each owner of a job, but only once logind tracks that user.
// Opening one earlier would start a systemd for a user who never logs in, and tmux or podman
// would use that systemd to leave the job.
type sessions struct {
	systemd *scope.Conn
	log     *slog.Logger
	// dir has a file for each uid that may have a holder, for the next manager.
	dir string
	// watching starts to watch logind's users when it is first called, and is false if that failed.
	watching func() bool
	closing  chan struct{}

	mu     sync.Mutex
	owners map[uint32]*owner
}

// An owner is a user who has jobs, or has just had some.
type owner struct {
	jobs int // guarded by sessions.mu
	// changed is signalled when the first job comes, the last one goes, or logind has news.
	changed chan struct{}
	// done is closed once the session has been given back.
	done chan struct{}
}

func newSessions(p paths.Paths, systemd *scope.Conn, log *slog.Logger) *sessions {
	s := &sessions{systemd: systemd, log: log, dir: filepath.Join(p.Runtime, "sessions"), closing: make(chan struct{}), owners: map[uint32]*owner{}}
	s.watching = sync.OnceValue(s.watchLogins)
	return s
}

func (s *sessions) hold(uid uint32) (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o := s.owners[uid]
	if o == nil {
		o = &owner{changed: make(chan struct{}, 1), done: make(chan struct{})}
		s.owners[uid] = o
		go s.follow(uid, o)
	}
	if o.jobs++; o.jobs == 1 {
		cgroup.Notify(o.changed)
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if o.jobs--; o.jobs == 0 {
			cgroup.Notify(o.changed)
		}
	}
}

func (s *sessions) hasJobs(o *owner) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return o.jobs > 0
}

// follow starts and stops one user's holder, until that user has neither jobs nor a holder.
func (s *sessions) follow(uid uint32, o *owner) {
	defer close(o.done)
	for {
		s.holdWhileNeeded(uid, o)
		if err := s.stopHolder(uid); err != nil {
			s.log.Warn("cannot give back the session that was held for a user's jobs", "uid", uid, "error", err)
			time.Sleep(retryPause)
		} else if s.forgetIfIdle(uid, o) {
			return
		}
	}
}

func (s *sessions) holdWhileNeeded(uid uint32, o *owner) {
	// Without a watch, as when inotify has no room, nothing announces a login.
	polling := !s.watching()
	for started := false; ; {
		if !s.hasJobs(o) {
			select {
			case <-o.changed:
				continue
			case <-time.After(releaseDelay):
			case <-s.closing:
			}
			if !s.hasJobs(o) {
				return
			}
		}
		// A holder that "loginctl terminate-user" has ended comes back only with the next login.
		var err error
		if !logind.Tracks(uid) {
			started = false
		} else if !started {
			err = s.startHolder(uid)
			started = err == nil
		}
		if err != nil {
			s.log.Warn("cannot hold a session, so a logout may delete the shared memory of this user's jobs", "uid", uid, "error", err)
		}
		var retry <-chan time.Time
		if err != nil || polling {
			retry = time.After(retryPause)
		}
		select {
		case <-o.changed:
		case <-retry:
		}
	}
}

func (s *sessions) forgetIfIdle(uid uint32, o *owner) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.jobs == 0 {
		delete(s.owners, uid)
	}
	return o.jobs == 0
}

func (s *sessions) marker(uid uint32) string { return filepath.Join(s.dir, fmt.Sprint(uid)) }

func (s *sessions) startHolder(uid uint32) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	} else if err := os.MkdirAll(s.dir, 0o755); err != nil {
		return err
	} else if err := os.WriteFile(s.marker(uid), nil, 0o644); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), unitTimeout)
	defer cancel()
	err = s.systemd.StartService(ctx, scope.Service{
		Name:        HolderUnit(uid),
		Description: fmt.Sprintf("stepmgr session that keeps the jobs of user %d whole after a logout", uid),
		Command:     []string{binary, HolderFlag, fmt.Sprint(uid)},
	})
	if errors.Is(err, scope.ErrExists) {
		return nil // An earlier manager started it.
	}
	return err
}

func (s *sessions) stopHolder(uid uint32) error {
	if _, err := os.Stat(s.marker(uid)); err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), unitTimeout)
	defer cancel()
	if err := s.systemd.Stop(ctx, HolderUnit(uid)); err != nil {
		return err
	}
	return os.Remove(s.marker(uid))
}

// recoverHeld follows each user for whom an earlier manager started a holder.
func (s *sessions) recoverHeld() {
	markers, _ := os.ReadDir(s.dir) // It is missing until the first holder.
	for _, marker := range markers {
		if uid, err := strconv.ParseUint(marker.Name(), 10, 32); err == nil {
			s.hold(uint32(uid))()
		}
	}
}

func (s *sessions) watchLogins() bool {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return false
	} else if err := watcher.Add(logind.UsersDir); err != nil {
		watcher.Close()
		return false
	}
	go func() {
		for {
			select {
			case <-watcher.Events:
			case err := <-watcher.Errors:
				s.log.Warn("some logins may have been missed, so all are looked at again", "error", err)
			}
			s.mu.Lock()
			for _, o := range s.owners {
				if o.jobs > 0 {
					cgroup.Notify(o.changed)
				}
			}
			s.mu.Unlock()
		}
	}()
	return true
}

// close waits until the sessions of the users without jobs have been given back.
func (s *sessions) close(timeout time.Duration) {
	close(s.closing)
	var idle []*owner
	s.mu.Lock()
	for _, o := range s.owners {
		if o.jobs == 0 {
			idle = append(idle, o)
		}
	}
	s.mu.Unlock()
	deadline := time.After(timeout)
	for _, o := range idle {
		select {
		case <-o.done:
		case <-deadline:
			return
		}
	}
}
