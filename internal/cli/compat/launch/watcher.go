package launch

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/explain"
	"github.com/stepmgr/stepmgr/migrate"
)

// managerTimeout limits each wait for the manager, so that a job is not held up while the
// manager is down.
const managerTimeout = 10 * time.Second

// NextflowScript is the name of every script that Nextflow submits.
const NextflowScript = ".command.run"

// A watcher writes the manager's verdicts into a batch job's error file.
type watcher struct {
	id     forms.ID
	script string
	errors *os.File
	// start is the job's record at its start, or nil.
	start                                *api.Record
	toldOOM, toldEnding, passedOnWarning bool
}

// statusOf returns a job's record, or nil if the manager does not answer.
func statusOf(id forms.ID) *api.Record {
	ctx, cancel := context.WithTimeout(context.Background(), managerTimeout)
	defer cancel()
	if job, err := jobs.Find(ctx, id); err == nil {
		return job.Record
	}
	return nil
}

// handleSignal acts on a signal that this process has received.
func (w *watcher) handleSignal(sig syscall.Signal, script *os.Process) {
	mayBeWarning := w.start == nil || (w.start.Limits.Signal != nil && w.start.Limits.Signal.Number == int(sig))
	// Go's runtime sends itself SIGURG.
	if sig == syscall.SIGURG || sig == syscall.SIGCHLD || (sig != syscall.SIGTERM && !mayBeWarning) {
		return
	}
	record := statusOf(w.id)
	if record == nil {
		return
	}
	// SIGKILL may follow before the script has ended, so what is known is written now.
	w.tell(record)
	// The manager sends the --signal warning only to this process, so pass it on to the
	// script. If the same signal arrives before the warning is due, someone has sent it to
	// the whole job, and the script already has it.
	if warning := record.Limits.Signal; warning != nil && warning.Number == int(sig) && record.Ending == nil && !w.passedOnWarning {
		job := jobs.Job{Record: record}
		if w.passedOnWarning = job.TimeLimit()-job.Elapsed() <= quantity.Duration(&warning.BeforeUSec); w.passedOnWarning {
			_ = script.Signal(sig) // It may have just ended.
		}
	}
}

// conclude writes the remaining messages after the script has ended.
func (w *watcher) conclude() {
	killed := w.toldOOM || ownOOMKills() > 0
	// Do this first, since Nextflow may read the exit code's file at any moment.
	if killed && filepath.Base(w.script) == NextflowScript {
		w.correctExitCode()
	}
	// A SIGTERM that comes after the record was read must end the wait below.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	record := statusOf(w.id)
	if w.tell(record); killed && !w.toldOOM && record != nil && record.Ending == nil {
		w.awaitOOM(ctx)
		w.tell(statusOf(w.id))
	}
	if killed && !w.toldOOM {
		w.say("out of memory: a process was OOM-killed; \"stepmgr why " + w.id.Native() + "\" names the limit")
	}
}

// ownOOMKills reads the job's count of OOM kills from the kernel, because a script can end
// before the manager has noticed a kill.
func ownOOMKills() uint64 {
	node, err := migrate.Open()
	if err != nil {
		return 0
	}
	defer node.Close()
	at, _ := migrate.Locate(os.Getpid()) // After an error the report is empty, and we rely on the manager.
	report, _ := node.Group(at).OOM()
	return report.Kills
}

// awaitOOM waits until the manager has a verdict on an OOM kill that has already happened.
// The manager sends no verdict for a job that is ending, so the caller must cancel ctx
// when the job gets SIGTERM.
func (w *watcher) awaitOOM(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, managerTimeout)
	defer cancel()
	_, _ = jobs.ManagerOf(w.id).Wait(ctx, api.Target{ID: w.id.MainStep()}, func(api.Record) { cancel() }) // Only ctx can end it.
}

// tell writes the record's OOM kill and the reason for its end, each only once. record may be nil.
func (w *watcher) tell(record *api.Record) {
	if record == nil {
		return
	}
	if record.OOM != nil && record.OOM.Kills > 0 && !w.toldOOM {
		w.toldOOM = true
		w.say(explain.OOM(*record))
	}
	if record.Ending == nil || w.toldEnding {
		return
	}
	// Include Slurm's own wording, because people search their files for it.
	banner := fmt.Sprintf("*** JOB %s ON %s CANCELLED AT %s", w.id, forms.Host(), forms.Date(record.Ending.At, ""))
	switch w.toldEnding = true; record.Ending.Cause {
	case api.EndTimeLimit:
		w.say(explain.Ending(*record) + " " + banner + " DUE TO TIME LIMIT ***")
	case api.EndCancel, api.EndSystemdStop:
		w.say(explain.Ending(*record) + " " + banner + " ***")
	}
}

func (w *watcher) say(message string) { say(w.errors, "job "+w.id.String()+": "+message) }

// correctExitCode records an OOM kill in .exitcode, the only file from which Nextflow
// learns a task's outcome. Nextflow's wrapper writes 0 there if the killed process was not
// the last one in a pipeline.
func (w *watcher) correctExitCode() {
	path := filepath.Join(filepath.Dir(w.script), ".exitcode")
	err := os.WriteFile(path+".new", fmt.Append(nil, api.ExitOutOfMemory), 0o666)
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		w.say("cannot tell Nextflow of the OOM kill: " + err.Error())
	}
}
