package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// RunScript is the task of a batch job. It starts the script and remains its parent, in
// order to write the manager's verdict into the error file. The manager cannot do that
// itself, because it never opens a user's files. argv is the script's name and its
// arguments. RunScript returns the script's exit status.
func RunScript(argv []string) int {
	// Catch all signals. One that is sent to the whole job reaches the script directly,
	// and must not kill this process.
	signals := make(chan os.Signal, 64)
	signal.Notify(signals)
	w, script, err := startScript(argv)
	if err != nil {
		say(w.errors, "the script was not started: "+err.Error())
		return 1
	}
	ended := make(chan syscall.WaitStatus)
	go func() {
		state, _ := script.Wait() // Nobody else reaps it.
		ended <- state.Sys().(syscall.WaitStatus)
	}()
	for {
		select {
		case received := <-signals:
			w.handleSignal(received.(syscall.Signal), script)
		case status := <-ended:
			w.conclude()
			return endAs(status)
		}
	}
}

func startScript(argv []string) (*watcher, *os.Process, error) {
	w := &watcher{errors: os.Stderr}
	plan, text, env, err := unpack(os.Environ())
	id, numbered := forms.IDOf(env.Get("STEPMGR_JOB_ID"))
	if err != nil || !numbered || len(argv) == 0 {
		return w, nil, cmp.Or(err, errors.New("it is not in a submitted job"))
	}
	w.id, w.script = id, argv[0]
	files, err := plan.openFiles(id, forms.BatchStep, 0, !plan.Append)
	if err != nil {
		return w, nil, err
	}
	w.errors = files[2]
	// What this process writes to its own output is what "stepmgr logs" shows.
	if path, err := filepath.Abs(files[1].Name()); err == nil {
		say(os.Stdout, "the output of this job goes to "+path)
	}
	w.start = statusOf(id)
	describeStart(&env, id, w.start)
	path, err := store(text)
	if err != nil {
		return w, nil, err
	}
	restore := preferChildrenAsVictims(w.start)
	defer restore()
	script, err := os.StartProcess(path, append([]string{path}, argv[1:]...), &os.ProcAttr{Env: env, Files: files[:]})
	if err != nil {
		return w, nil, fmt.Errorf("%w; check the interpreter that its first line names", errors.Unwrap(err))
	}
	return w, script, nil
}

// store puts a script into memory, and returns a path to it that lasts as long as this process.
// Unlike a file on disk, it leaves nothing behind when the job is killed.
func store(script string) (path string, err error) {
	fd, err := unix.MemfdCreate("slurm_script", unix.MFD_CLOEXEC)
	if err == nil {
		_, err = unix.Write(fd, []byte(script))
	}
	if err != nil {
		return "", fmt.Errorf("keep it in memory: %w", err)
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), nil
}

// preferChildrenAsVictims makes the OOM killer choose the processes that are started
// before restore is called, rather than this one. It raises their oom_score_adj only by
// enough to outweigh this process's memory.
func preferChildrenAsVictims(job *api.Record) (restore func()) {
	// The OOM killer also counts the mapped pages of the program's file, and may find all of
	// them resident.
	const ownBytes, fullScore = 32 << 20, 1000
	text, _ := proc.Read(os.Getpid(), "oom_score_adj")
	before, err := strconv.Atoi(strings.TrimSpace(text))
	if job == nil || job.Limits.MemoryBytes == nil || err != nil {
		return func() {}
	}
	// If either change fails, the worst result is an error file without the verdict.
	_ = proc.SetOOMScoreAdj(os.Getpid(), min(fullScore, before+1+int(fullScore*ownBytes / *job.Limits.MemoryBytes)))
	return func() { _ = proc.SetOOMScoreAdj(os.Getpid(), before) }
}

// endAs makes this process end as the script did, so that the job's record shows the same
// status. If a signal killed the script, endAs kills this process with that signal.
// Otherwise it returns the exit code.
func endAs(status syscall.WaitStatus) int {
	if !status.Signaled() {
		return status.ExitStatus()
	}
	// Set the default action with a raw system call. signal.Reset would return the signal
	// to Go's runtime, which ignores some signals and prints a stack trace for others.
	var defaultAction [4]uint64
	const maskBytes = 8
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // Only the script should leave a core file.
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(status.Signal()), uintptr(unsafe.Pointer(&defaultAction)), 0, maskBytes, 0, 0)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), status.Signal())
	return 128 + int(status.Signal())
}

// SignalScript sends a signal to the script of a running batch job, and to nothing else.
func SignalScript(job *api.Record, sig syscall.Signal) error {
	for _, parent := range job.Pids {
		for _, pid := range proc.Children(parent) {
			if script, stat, err := proc.Pin(pid); err == nil {
				defer script.Close()
				if stat.Parent == parent {
					return script.Signal(sig)
				}
			}
		}
	}
	return errors.New("its script is not running")
}
