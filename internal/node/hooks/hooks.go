// Package hooks runs the programs that a site configures for stuck steps and for finished jobs.
package hooks

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

const (
	// afterKill is how long a hook has to die, and its children to close its output.
	afterKill = time.Second
	// keptOutput is how many bytes from the end of a failed hook's output go into the error.
	keptOutput = 512
)

// A Kind is the event for which a hook is run.
type Kind string

// The kinds of hook.
const (
	Stuck     Kind = "stuck"
	Recovered Kind = "recovered"
	Finished  Kind = "finished"
)

// A Notice is what a hook is told.
type Notice struct {
	Kind   Kind
	Record api.Record
	// StuckSteps counts the steps that are stuck at this moment.
	StuckSteps int
}

func (n Notice) environment() []string {
	env := []string{
		"PATH=" + users.LoginPath,
		"STEPMGR_HOOK=" + string(n.Kind),
		"STEPMGR_JOB_ID=" + n.Record.Job,
		"STEPMGR_STEP_ID=" + n.Record.ID,
		"STEPMGR_UID=" + strconv.FormatUint(uint64(n.Record.UID), 10),
		"STEPMGR_STUCK_STEPS=" + strconv.Itoa(n.StuckSteps),
	}
	if n.Kind == Finished {
		return append(env, outcome(n.Record)...)
	} else if n.Record.Stuck != nil {
		env = append(env, "STEPMGR_REASON="+explain.Stuck(n.Record))
	}
	return env
}

// outcome returns the variables that describe a finished job. The job's name is chosen by
// its owner, so it is escaped.
func outcome(r api.Record) []string {
	env := []string{
		"STEPMGR_STATE=" + string(r.State),
		"STEPMGR_EXIT_STATUS=" + strconv.Itoa(r.ExitStatus()),
		"STEPMGR_REASON=" + safetext.Line(explain.Outcome(r)),
		"STEPMGR_JOB_NAME=" + safetext.Line(r.Name),
		"STEPMGR_ATTEMPT=" + strconv.Itoa(max(1, r.Attempt)),
	}
	if r.Array != nil {
		env = append(env, "STEPMGR_ARRAY_ID="+r.Array.ID, "STEPMGR_ARRAY_COUNT="+strconv.Itoa(r.Array.Count))
	}
	return env
}

// Run runs a hook, without a shell, and kills its process group at the timeout.
// It returns even if the hook has itself become unkillable.
func Run(ctx context.Context, argv []string, timeout time.Duration, notice Notice) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var output tail
	command := exec.CommandContext(ctx, argv[0], argv[1:]...)
	command.Dir, command.Env = "/", notice.environment()
	command.Stdout, command.Stderr = &output, &output
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = afterKill

	done := make(chan error, 1)
	go func() {
		// The kernel sends Pdeathsig when the thread that forked the child exits, so keep
		// that thread alive.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Run()
		if command.ProcessState != nil && command.ProcessState.Success() {
			err = nil // The hook succeeded, even if a child of it still holds its output open.
		}
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-time.After(timeout + 2*afterKill):
		err = context.DeadlineExceeded
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s was killed after %s%s; make it quicker, or raise hooks.timeout", argv[0], quantity.FormatDuration(timeout), output.quote())
	}
	return fmt.Errorf("%s failed: %w%s; check hooks.%s in the configuration", argv[0], err, output.quote(), notice.Kind)
}

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	t.text = t.text[max(0, len(t.text)-keptOutput):]
	return len(data), nil
}

func (t *tail) quote() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if text := strings.TrimSpace(string(t.text)); text != "" {
		return " (" + safetext.Line(text) + ")"
	}
	return ""
}
