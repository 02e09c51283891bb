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

// managerPatience bounds each wait for the manager, so that its absence holds up no job.
const managerPatience = 10 * time.Second

// NextflowScript is the name of every script that Nextflow submits.
const NextflowScript = ".command.run"

// A watcher tells a batch job's error file what the manager has decided.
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
	ctx, cancel := context.WithTimeout(context.Background(), managerPatience)
	defer cancel()
	if job, err := jobs.Find(ctx, id); err == nil {
		return job.Record
	}
	return nil
}

// hear acts on a signal to this process.
func (w *watcher) hear(sig syscall.Signal, script *os.Process) {
	mayBeWarning := w.start == nil || (w.start.Limits.Signal != nil && w.start.Limits.Signal.Number == int(sig))
	// The runtime sends itself SIGURG.
	if sig == syscall.SIGURG || sig == syscall.SIGCHLD || (sig != syscall.SIGTERM && !mayBeWarning) {
		return
	}
	record := statusOf(w.id)
	if record == nil {
		return
	}
	// SIGKILL may follow before the script has ended, so what is known is written now.
	w.tell(record)
	// The manager sends the warning of the time limit to this process alone, so it is passed on.
	// If the signal comes earlier, it was sent to the whole job, and the script already has it.
	if warning := record.Limits.Signal; warning != nil && warning.Number == int(sig) && record.Ending == nil && !w.passedOnWarning {
		job := jobs.Job{Record: record}
		if w.passedOnWarning = job.TimeLimit()-job.Elapsed() <= quantity.Duration(&warning.BeforeUSec); w.passedOnWarning {
			_ = script.Signal(sig) // It may have just ended.
		}
	}
}

// conclude writes what is left to tell once the script has ended.
func (w *watcher) conclude() {
	killed := w.toldOOM || ownOOMKills() > 0
	// This comes first, since Nextflow may read the file at any moment.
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

// ownOOMKills asks the kernel, since a script can end before the manager has heard of a kill.
func ownOOMKills() uint64 {
	node, err := migrate.Open()
	if err != nil {
		return 0
	}
	defer node.Close()
	at, _ := migrate.Locate(os.Getpid()) // Without it the report is empty, and the manager's word must do.
	report, _ := node.Group(at).OOM()
	return report.Kills
}

// awaitOOM returns once the manager has a verdict on a kill that has happened. The manager
// reports none for a job that is ending, so ctx must end with the job's SIGTERM.
func (w *watcher) awaitOOM(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, managerPatience)
	defer cancel()
	_, _ = jobs.ManagerOf(w.id).Wait(ctx, api.Target{ID: w.id.MainStep()}, func(api.Record) { cancel() }) // Only ctx can end it.
}

// tell writes each piece of news once. record may be nil.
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
	// People search their files for the words that Slurm writes.
	banner := fmt.Sprintf("*** JOB %s ON %s CANCELLED AT %s", w.id, forms.Host(), forms.Date(record.Ending.At, ""))
	switch w.toldEnding = true; record.Ending.Cause {
	case api.EndTimeLimit:
		w.say(explain.Ending(*record) + " " + banner + " DUE TO TIME LIMIT ***")
	case api.EndCancel, api.EndSystemdStop:
		w.say(explain.Ending(*record) + " " + banner + " ***")
	}
}

func (w *watcher) say(message string) { say(w.errors, "job "+w.id.String()+": "+message) }

// correctExitCode puts an OOM kill into the one file from which Nextflow learns a task's
// outcome. Its wrapper writes 0 there if the victim was early in a pipeline.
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
