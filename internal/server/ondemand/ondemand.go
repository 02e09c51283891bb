// Package ondemand starts a manager where none is installed as a service. That is a user's own
// manager, or the system's manager on a node that has only the binary.
package ondemand

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/users"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	// Unit is the name of the manager's transient unit. It is not stepmgr.service, because a
	// transient unit of that name would shadow the package's unit.
	Unit = "stepmgr-ondemand.service"
	// ReadyVariable tells a manager without systemd to close descriptor 3 once it
	// listens, or to write there why it cannot.
	ReadyVariable = "_STEPMGR_READY"
)

// ServiceInstalled reports whether stepmgr.service is installed, so that systemd starts the
// system's manager.
func ServiceInstalled() bool {
	for _, dir := range []string{"/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"} {
		if _, err := os.Lstat(dir + "/systemd/system/stepmgr.service"); err == nil {
			return paths.System().HasSystemd()
		}
	}
	return false
}

// Start starts the manager for p. If another client does so at the same moment,
// or the service has been installed meanwhile, it returns before a manager listens.
func Start(ctx context.Context, p paths.Paths) error {
	if p.System && ServiceInstalled() {
		return nil
	}
	// Check the configuration here, because a manager that fails under systemd can report the
	// cause only to the journal. If there are live steps, go on anyway: the manager then starts
	// with its last good settings.
	settings, err := config.LoadFiles(p.Config, false)
	if err != nil && !store.HasLiveSteps(p) {
		return err
	} else if err != nil {
		settings = config.Default()
	}
	if err := p.MakeRuntime(); err != nil {
		return fmt.Errorf("cannot start a manager: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, settings.StartTimeout)
	defer cancel()
	if p.HasSystemd() {
		err = startService(ctx, p)
	} else {
		err = startDetached(ctx, p)
	}
	if err != nil {
		return api.Errorf(api.Unavailable, "cannot start a manager: %v", err)
	}
	return nil
}

// environment returns the only variables that a manager inherits from its first client.
func environment(p paths.Paths) []string {
	env := []string{"PATH=" + users.LoginPath}
	for _, name := range []string{"HOME", "XDG_RUNTIME_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"} {
		if value := os.Getenv(name); value != "" && !p.System {
			env = append(env, name+"="+value)
		}
	}
	return env
}

func startService(ctx context.Context, p paths.Paths) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	systemd := scope.Open(p.Systemd)
	defer systemd.Close()
	err = systemd.StartService(ctx, scope.Service{
		Name:        Unit,
		Description: "stepmgr manager, started on demand",
		Command:     []string{binary, "daemon", "--on-demand"},
		Environment: environment(p),
		Before:      []string{placement.TopSlice},
		// A helper that hangs on the state disk must not hold up the next manager.
		EndsOwnHelpers: true,
	})
	if err == nil || errors.Is(err, scope.ErrExists) {
		return nil
	}
	journal := "journalctl --user -u "
	if p.System {
		journal = "journalctl -u "
	}
	return fmt.Errorf("%w; see \"%s%s\"", err, journal, Unit)
}

func startDetached(ctx context.Context, p paths.Paths) error {
	const maxLog = 1 << 20
	logPath := filepath.Join(p.Runtime, "manager.log")
	if info, err := os.Stat(logPath); err == nil && info.Size() > maxLog {
		_ = os.Rename(logPath, logPath+".old") // A long log is no reason not to start.
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	ready, signal, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	manager := exec.Command(binary, "daemon", "--on-demand")
	manager.Env, manager.Dir = append(environment(p), ReadyVariable+"=1"), "/"
	manager.Stderr, manager.ExtraFiles = log, []*os.File{signal}
	manager.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = manager.Start()
	signal.Close()
	if err != nil {
		return err
	}
	go func() { _ = manager.Wait() }() // Reap the manager, so that it leaves no zombie.

	defer context.AfterFunc(ctx, func() { _ = ready.SetReadDeadline(time.Now()) })()
	problem, err := io.ReadAll(ready)
	if err != nil {
		return fmt.Errorf("it did not become ready; see %s", logPath)
	} else if len(problem) > 0 {
		return errors.New(strings.TrimSpace(string(problem)))
	}
	return nil
}
