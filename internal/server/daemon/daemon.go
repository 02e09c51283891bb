// Package daemon wires a manager to its front ends and runs it as a process.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/jobsonly"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/rest"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/server/bus"
	"github.com/stepmgr/stepmgr/internal/server/logging"
	"github.com/stepmgr/stepmgr/internal/server/logout"
	"github.com/stepmgr/stepmgr/internal/server/manager"
	"github.com/stepmgr/stepmgr/internal/server/metrics"
	"github.com/stepmgr/stepmgr/internal/server/socket"
	"github.com/stepmgr/stepmgr/migrate"
)

const (
	// idleExit is how long an on-demand manager waits for another job.
	idleExit = 3 * time.Second
	// statusEvery is the least time between updates of the service's status line, each of which
	// systemd broadcasts on the bus.
	statusEvery = time.Second
)

// Options say how to run.
type Options struct {
	// Config is a file to read in place of the usual one.
	Config string
	// OnDemand makes the manager exit when idle, and give way to any other.
	OnDemand bool
	// BadUsage is an error in the command line. The manager then only reports it to its clients.
	BadUsage error
}

type daemon struct {
	options Options
	paths   paths.Paths
	log     *slog.Logger
	// activated is systemd's socket, if there is one.
	activated   *os.File
	locked      bool
	listener    *net.UnixListener
	closeSocket func()
	// gate is set after a failed start, and returns what a client is to be told.
	gate    func() error
	placer  *placement.Placer
	store   *store.Store
	manager *manager.Manager
	logouts *logout.Guard
	devices *jobsonly.Guard
	server  *socket.Server
	bus     *bus.Server
	metrics *metrics.Exporter

	// reloading keeps a signal and a request from applying half of each other's settings.
	reloading sync.Mutex
	// badSettings is why the manager runs on its last good settings, or nil.
	badSettings atomic.Pointer[error]
}

// Run runs a manager until it is told to stop. Stopping touches no job.
func Run(options Options) error {
	// Use at least two processors, because a thread keeps its processor while it execs a hook.
	runtime.GOMAXPROCS(min(max(runtime.NumCPU(), 2), 8))
	// Most of a large heap is steps and pending jobs, which live long. With the default
	// setting, the heap would grow to twice their size.
	debug.SetGCPercent(50)
	go rest.TendHeap(context.Background(), rest.After)
	inherited := takeInheritance(options.OnDemand)
	log, flush := logging.New(os.Stderr, options.OnDemand)
	defer flush()
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP)

	d := &daemon{options: options, paths: paths.Own(), log: log, activated: inherited.listener, closeSocket: func() {}, gate: func() error { return nil }}
	if d.paths.System && !options.OnDemand {
		d.bus = bus.New(func() error { return d.gate() }, log)
	}
	err := d.start()
	if errors.Is(err, errRunning) && options.OnDemand {
		inherited.ready(nil) // The client needs a manager, and there is one.
		return nil
	}
	if err != nil && os.Getenv("NOTIFY_SOCKET") != "" {
		err = d.afterFailure(err, signals)
		// systemd restarts an on-demand manager after any status but 0.
		if errors.Is(err, errStopped) || (err != nil && options.OnDemand && d.listener != nil && !MayPass(err)) {
			d.closeSocket()
			return nil
		}
	}
	if inherited.ready(err); err != nil {
		d.closeSocket()
		return err
	}
	d.stop(d.serve(signals))
	return nil
}

// start starts the manager and its front ends. It may be called again after it has returned a
// refusal.
func (d *daemon) start() error {
	if d.options.BadUsage != nil {
		return refusal{fmt.Errorf("the service's command line is wrong: %w", d.options.BadUsage)}
	} else if err := d.paths.MakeRuntime(); err != nil {
		return refuseBadSetup(err)
	}
	if !d.locked {
		if err := lock(d.paths, d.options.OnDemand); err != nil {
			return err
		}
		d.locked = true
	}
	settings, err := d.firstSettings()
	if err != nil {
		return err
	}
	node, err := migrate.Open()
	if err != nil {
		return refuseBadSetup(err)
	} else if err := leaveJobs(node); err != nil {
		return refuseBadSetup(err)
	} else if err := d.listen(); err != nil {
		return err
	}
	// This comes early, so that a slow or broken state disk does not leave the devices open.
	d.devices = jobsonly.NewGuard(d.paths, node.Layout, d.log)
	d.devices.Configure(settings)
	d.placer = newPlacer(node, d.paths)
	if d.store, err = store.Open(d.paths, retention(settings), d.log); err != nil {
		return err
	}
	d.manager = manager.New(d.placer, d.store, settings, !d.options.OnDemand, d.log)
	// Subscribe before Recover, to get the events of the steps that ended while no manager ran.
	d.metrics = metrics.New(d.manager, d.log)
	if d.bus != nil {
		d.bus.Attach(d.manager)
	}
	if err := d.manager.Recover(); err != nil {
		return err
	}
	d.logouts = logout.New(d.paths, d.placer.Systemd, d.log)
	d.manager.GuardAgainstLogouts(d.logouts)
	d.manager.StartQueue()
	if err := d.metrics.Listen(settings.MetricsListen); err != nil {
		d.log.Error("carrying on without metrics", "error", err)
	}
	if problem := d.badSettings.Load(); problem != nil {
		d.noteBadSettings(*problem)
		go d.awaitGoodSettings()
	}
	d.server = socket.Serve(d.listener, d.manager, d.reload, d.log)
	if d.bus != nil {
		d.bus.Serve()
	}
	_ = os.Remove(d.failingMarker()) // It is there only after failed starts.
	return nil
}

func (d *daemon) listen() error {
	if d.listener != nil {
		return nil
	}
	listener, closeSocket, err := listen(d.paths, d.activated)
	if err == nil {
		d.listener, d.closeSocket = listener, closeSocket
	}
	return err
}

func (d *daemon) stop(idle bool) {
	notifySystemd(notify.SdNotifyStopping)
	d.closeSocket()
	d.manager.StopQueue()
	if idle {
		ctx, cancel := context.WithTimeout(context.Background(), idleExit)
		defer cancel()
		_ = d.placer.ReleaseTop(ctx) // An empty slice that stays does no harm.
	}
	d.manager.Halt()
	if err := d.store.Close(); err != nil {
		d.log.Error("the next manager will try again", "error", err)
	}
	d.logouts.Close()
}

// serve returns on SIGTERM or SIGINT, or with true once an on-demand manager is idle.
func (d *daemon) serve(signals <-chan os.Signal) (idle bool) {
	var watchdog, idleness <-chan time.Time
	if interval, _ := notify.SdWatchdogEnabled(false); interval > 0 {
		watchdog = time.Tick(interval / 3)
	}
	status, shown := time.After(0), ""
	for active := true; ; {
		if active && d.options.OnDemand {
			idleness = time.After(idleExit)
		}
		if active && status == nil {
			status = time.After(statusEvery)
		}
		active = false
		select {
		case <-d.manager.Activity():
			active = true
		case <-d.server.Activity():
			active = true
		case <-status:
			status = nil
			if line := d.statusLine(); line != shown {
				shown = line
				notifySystemd("STATUS=" + shown)
			}
		case <-watchdog:
			// statusLine takes the manager's lock, so a deadlock stops these messages, and
			// systemd restarts the manager.
			shown = d.statusLine()
			notifySystemd(notify.SdNotifyWatchdog + "\nSTATUS=" + shown)
		case <-idleness:
			if d.server.CloseIfIdle() {
				return true
			}
		case received := <-signals:
			if received != unix.SIGHUP {
				return false
			}
			_ = d.reload() // It logs its outcome.
		}
	}
}

func (d *daemon) statusLine() string {
	counts := d.manager.Counts()
	line := quantity.FormatCount(counts.Jobs, "job") + ", " + quantity.FormatCount(counts.Steps, "step")
	if counts.Stuck > 0 {
		line += fmt.Sprintf(", %d stuck", counts.Stuck)
	}
	if counts.Pending > 0 {
		line += fmt.Sprintf(", %d pending", counts.Pending)
	}
	if d.manager.QueuePaused() {
		line += "; the queue is paused"
	}
	if err := d.store.Trouble(); err != nil {
		line += "; " + err.Error()
	}
	if problem := d.badSettings.Load(); problem != nil {
		line += "; on the last good settings: " + oneLine(*problem)
	}
	return line
}

// notifySystemd sends a state to systemd, if it is listening. A failure does no harm.
func notifySystemd(state string) { _, _ = notify.SdNotify(false, state) }

// leaveJobs moves the manager out of any job that it is in, since the job would limit it and
// kill it. A manager starts inside a job if a client in that job had to restart it.
func leaveJobs(node *migrate.Node) error {
	own, err := migrate.Locate(os.Getpid())
	if err != nil {
		return err
	}
	outside := placement.Outside(own)
	if !store.HasLiveSteps(paths.Own()) {
		return nil
	} else if paths.Own().System && (placement.InStepsNamespace() || private.Inside()) {
		return errors.New("the manager was started inside a job that has mounts of its own, which it cannot leave; start it from outside")
	} else if len(outside) == 0 {
		return nil
	}
	err = node.Group(outside).Add(os.Getpid())
	if errors.Is(err, unix.EBUSY) {
		// A cgroup that enables controllers for its children cannot hold processes itself.
		leaf := node.Group(outside.Child(placement.VacatedLeaf))
		if err = leaf.Create(); err == nil {
			err = leaf.Add(os.Getpid())
		}
	}
	if err != nil {
		return fmt.Errorf("the manager cannot leave the job that it was started in: %w; start it from outside", err)
	}
	return nil
}
