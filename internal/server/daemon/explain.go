package daemon

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/server/socket"
)

const (
	// firstClientWait is how long to wait for a client whose connection may have made systemd
	// start the service.
	firstClientWait = 300 * time.Millisecond
	// explainFor is how long a manager that cannot start stays to tell its clients why. This
	// also bounds how often clients can make systemd start it.
	explainFor = 5 * time.Second
	// passingFor is how long clients are left waiting, without an error, while a failure may be
	// temporary.
	passingFor = 10 * time.Second
)

// errStopped means that the manager was told to stop before it had started.
var errStopped = errors.New("stopped")

// An explainer answers clients in place of a manager that could not start. An unanswered client
// would hang, and would make systemd restart the service forever.
type explainer struct {
	daemon *daemon
	// asked is signalled for each client, and started is closed once the manager runs.
	asked, started chan struct{}

	mu sync.Mutex
	// problem is nil once the manager runs. final says that no further attempt may be made.
	problem error
	final   bool
}

// afterFailure decides what follows a failed start under systemd. It returns nil
// if the manager has started after all.
func (d *daemon) afterFailure(problem error, signals <-chan os.Signal) error {
	switch {
	case !MayPass(problem):
	case d.options.OnDemand:
		return problem // The client gets the error from systemd.
	case d.failingFor() < passingFor:
		time.Sleep(retryPause)
		return problem
	}
	e := &explainer{daemon: d, problem: problem, asked: make(chan struct{}, 1), started: make(chan struct{})}
	d.gate = e.ask
	if (d.activated != nil || (d.locked && d.options.OnDemand)) && d.listen() == nil {
		go e.answer(d.listener)
	}
	if d.bus != nil {
		d.bus.Serve()
	}
	return e.wait(signals)
}

func (d *daemon) failingMarker() string { return filepath.Join(d.paths.Runtime, "failing") }

// failingFor returns for how long all starts have failed. The marker of the first failure is a
// directory, since making one needs neither a descriptor nor free space.
func (d *daemon) failingFor() time.Duration {
	_ = os.Mkdir(d.failingMarker(), 0o700) // After the first failure it already exists.
	info, err := os.Stat(d.failingMarker())
	if err != nil {
		return passingFor
	}
	return time.Since(info.ModTime()).Abs()
}

func (e *explainer) wait(signals <-chan os.Signal) error {
	// Without a client the start fails at once, which is what "systemctl start" should show.
	if !e.daemon.options.OnDemand && !MayPass(e.attempt(false)) {
		select {
		case <-e.asked:
		case <-time.After(firstClientWait):
			return e.attempt(true)
		}
	}
	// Tell systemd that the service is ready. If the unit were still starting when we exit, a
	// D-Bus client that came just then would join the failed start, and never be answered.
	if problem := e.attempt(false); problem != nil && !MayPass(problem) {
		e.daemon.log.Error("telling clients why the manager cannot start", "error", problem)
		notifySystemd(notify.SdNotifyReady + "\nSTATUS=cannot start: " + oneLine(problem))
	}
	for over := time.After(explainFor); ; {
		select {
		case <-e.started:
			return nil
		case <-over:
			problem := e.attempt(true)
			if problem != nil {
				notifySystemd(notify.SdNotifyStopping)
			}
			return problem
		case received := <-signals:
			if problem := e.attempt(received != unix.SIGHUP); received == unix.SIGHUP {
				continue
			} else if problem == nil {
				e.daemon.stop(false)
			}
			return errStopped
		}
	}
}

// attempt tries the start again if it was refused, and returns the error that remains. After a
// call with last, no more attempts are made.
func (e *explainer) attempt(last bool) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	// A refused start is safe to repeat.
	if _, refused := errors.AsType[refusal](e.problem); refused && !e.final {
		if e.problem = e.daemon.start(); e.problem == nil {
			close(e.started)
		}
	}
	e.final = e.final || last
	return e.problem
}

// ask returns the answer for a client, or nil if the manager now runs.
func (e *explainer) ask() error {
	cgroup.Notify(e.asked)
	problem := e.attempt(false)
	if problem == nil {
		return nil
	}
	return api.Errorf(api.Unavailable, "the manager cannot start: %v; %s", problem, remedy(problem))
}

func (e *explainer) answer(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return
		} else if err := e.ask(); err != nil {
			socket.Refuse(conn, err)
		} else {
			e.daemon.server.Take(conn)
			return
		}
	}
}

func remedy(problem error) string {
	if bad, ok := errors.AsType[*config.SourceError](problem); ok && strings.HasPrefix(bad.Source, config.EnvironmentPrefix) {
		return `correct that with "systemctl edit stepmgr", and restart the service`
	}
	return "once that is corrected, the manager recovers by itself"
}

func oneLine(err error) string { return strings.ReplaceAll(err.Error(), "\n", "; ") }
