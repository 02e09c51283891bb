// Package evidence asks the kernel what tasks are blocked on, and which processes its OOM
// killer has killed.
//
// It reads only /proc, /sys and the kernel's log. It never opens or stats a task's own
// files, because that would hang in the same place as the task.
package evidence

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/explain"
)

const (
	// maxTasks limits the size of a report. Tasks that are stuck together are usually
	// stuck for the same reason.
	maxTasks  = 32
	maxFrames = 32
	// maxReaders limits the reads in progress, because each read that never returns costs a thread.
	maxReaders = 2048
)

var readers atomic.Int32

// Gather describes the threads of the processes, those in uninterruptible sleep
// first. Reading a stuck thread's files can itself hang, so Gather returns what
// it has when ctx ends.
func Gather(ctx context.Context, pids []int) []api.StuckTask {
	return describe(ctx, threadsOf(ctx, pids))
}

// Survey counts the threads of live processes by state, and describes the blocked ones.
// Like Gather, it returns what it has when ctx ends.
func Survey(ctx context.Context, pids []int) explain.Activity {
	var activity explain.Activity
	var blocked []thread
	for _, t := range threadsOf(ctx, pids) {
		switch t.state {
		case "D":
			blocked = append(blocked, t)
		case "R":
			activity.Running++
		case "T", "t":
			activity.Stopped++
		default:
			activity.Sleeping++
		}
	}
	activity.Blocked = describe(ctx, blocked)
	return activity
}

// AnyRunnable reports whether a thread of the processes runs, or waits for a CPU or a disk.
func AnyRunnable(ctx context.Context, pids []int) bool {
	return slices.ContainsFunc(threadsOf(ctx, pids), func(t thread) bool { return t.state == "R" || t.state == "D" })
}

// An inquiry collects the results of concurrent reads. If one read hangs, only its own
// fields stay empty.
type inquiry struct {
	pending sync.WaitGroup

	mu    sync.Mutex
	tasks []api.StuckTask
}

// A note records a finding about one task.
type note func(edit func(*api.StuckTask))

func describe(ctx context.Context, threads []thread) []api.StuckTask {
	threads = threads[:min(len(threads), maxTasks)]
	q := &inquiry{tasks: make([]api.StuckTask, len(threads))}
	for i, t := range threads {
		q.tasks[i] = api.StuckTask{PID: t.pid, TID: t.tid, Comm: known(t.comm), State: known(t.state)}
		for _, read := range []func(note){t.readWchan, t.readStack, t.readCall} {
			q.start(i, read)
		}
	}
	done := make(chan struct{})
	go func() {
		q.pending.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	tasks := slices.Clone(q.tasks)
	for i := range tasks {
		fillFromStack(&tasks[i])
	}
	return tasks
}

func (q *inquiry) start(i int, read func(note)) {
	if readers.Add(1) > maxReaders {
		readers.Add(-1)
		return
	}
	q.pending.Go(func() {
		defer readers.Add(-1)
		read(func(edit func(*api.StuckTask)) {
			q.mu.Lock()
			defer q.mu.Unlock()
			edit(&q.tasks[i])
		})
	})
}

// fillFromStack takes from the kernel stack what is still missing: the wait channel, if
// the kernel has no wchan, and the name of a system call that is not in our table.
func fillFromStack(task *api.StuckTask) {
	if task.Wchan == nil && len(task.Stack) > 0 {
		task.Wchan = &task.Stack[0]
	}
	for _, frame := range task.Stack {
		switch abi, name, _ := strings.Cut(frame, "_sys_"); abi {
		case "__ia32", "__ia32_compat", "__arm64_compat":
			// A 32-bit task numbers its calls differently, so its arguments were misread.
			task.Syscall, task.Path, task.Mount, task.FSType, task.Device, task.DeviceSuspended = &name, nil, nil, nil, nil, nil
		case "__x64", "__arm64", "__riscv", "__s390x", "__se", "__do":
			if task.Syscall == nil || strings.HasPrefix(*task.Syscall, unnamedCall) {
				task.Syscall = &name
			}
		}
	}
}

func known(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
