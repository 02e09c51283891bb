package evidence

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/proc"
)

type thread struct {
	pid, tid    int
	comm, state string
}

func (t thread) file(name string) string {
	return fmt.Sprintf("/proc/%d/task/%d/%s", t.pid, t.tid, name)
}

// read returns "" for a file that is gone or forbidden.
func (t thread) read(name string) string {
	text, _ := os.ReadFile(t.file(name))
	return strings.TrimSuffix(string(text), "\n")
}

func (t thread) link(name string) string {
	target, _ := os.Readlink(t.file(name))
	return target
}

// field returns the first word after "key:" in a file such as status.
func (t thread) field(name, key string) string {
	for line := range strings.Lines(t.read(name)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == key+":" {
			return words[1]
		}
	}
	return ""
}

// threadsOf lists the live threads, with those in uninterruptible sleep first. It avoids
// /proc/PID/stat, which takes a lock that a stuck process may hold.
func threadsOf(ctx context.Context, pids []int) []thread {
	var blocked, others []thread
	for _, pid := range pids {
		for _, tid := range proc.Threads(pid) {
			t := thread{pid: pid, tid: tid}
			t.comm, t.state = t.read("comm"), t.field("status", "State")
			switch t.state {
			case "", "Z", "X":
			case "D":
				blocked = append(blocked, t)
			default:
				others = append(others, t)
			}
			if ctx.Err() != nil {
				return append(blocked, others...)
			}
		}
	}
	return append(blocked, others...)
}

func (t thread) readWchan(found note) {
	if wchan := t.read("wchan"); wchan != "0" {
		found(func(task *api.StuckTask) { task.Wchan = known(wchan) })
	}
}

func (t thread) readStack(found note) {
	frames := parseStack(t.read("stack"))
	found(func(task *api.StuckTask) { task.Stack = frames })
}

// parseStack keeps only the function names from lines such as "[<0>] rpc_wait+0x1e/0xa0
// [sunrpc]". It drops the addresses and offsets, because the kernel shows them only to
// root, and the report also goes to the step's owner.
func parseStack(text string) (frames []string) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) > 1 && len(frames) < maxFrames {
			if name, _, isSymbol := strings.Cut(words[1], "+"); isSymbol {
				frames = append(frames, name)
			}
		}
	}
	return frames
}
