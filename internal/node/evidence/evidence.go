// Package evidence asks the kernel what tasks are blocked on, and whom its OOM
// killer chose.
//
// It reads only /proc, /sys and the kernel's log. It never opens or stats a
// task's own files, which is where the task hangs.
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
	// maxTasks bounds a report. Tasks that are stuck together are mostly stuck alike.
	maxTasks  = 32
	maxFrames = 32
	// maxReaders bounds the threads that reads which never return can cost us.
	maxReaders = 2048
)

var readers atomic.Int32

// Gather describes the threads of the processes, those in uninterruptible sleep
// first. Reading a stuck thread's files can itself hang, so Gather returns what
// it has when ctx ends.
func Gather(ctx context.Context, pids []int) []api.StuckTask {
	return describe(ctx, threadsOf(ctx, pids))
}

// Survey looks at live processes, under the same deadline as Gather.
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

// An inquiry collects what concurrent reads find, so that one which hangs costs
// only its own fields.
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

// fillFromStack makes up for a kernel without wchan, and names any system call.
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
