package bench

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/internal/base/paths"
)

// straceFlags give the form that parseTrace reads: a thread's id on each line, the
// path of each descriptor, and whole buffers, in hexadecimal unless they are text.
var straceFlags = []string{"-f", "-y", "-x", "-s", "65536"}

// A call is one system call that has returned.
type call struct {
	thread, name, arguments string
	// file is what the first argument is a descriptor of, if it is one.
	file   string
	failed bool
}

var (
	callPattern    = regexp.MustCompile(`^(\w+)\(((?:\d+<([^>]*)>)?.*)\) += (-?\d)`)
	resumedPattern = regexp.MustCompile(`^<\.\.\. \w+ resumed>`)
	stringPattern  = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// parseTrace returns the calls in strace's output, in the order in which they returned.
func parseTrace(trace string) (calls []call) {
	unfinished := map[string]string{}
	for line := range strings.Lines(trace) {
		thread, text, _ := strings.Cut(line, " ")
		text = strings.TrimSpace(text)
		if start, found := strings.CutSuffix(text, " <unfinished ...>"); found {
			unfinished[thread] = start
			continue
		} else if mark := resumedPattern.FindString(text); mark != "" {
			text = unfinished[thread] + text[len(mark):]
		}
		if match := callPattern.FindStringSubmatch(text); match != nil {
			calls = append(calls, call{thread: thread, name: match[1], arguments: match[2], file: match[3], failed: match[4][0] == '-'})
		}
	}
	return calls
}

func (c call) is(names ...string) bool { return slices.Contains(names, c.name) }

func (c call) writes() bool {
	return !c.failed && c.is("write", "pwrite64", "writev", "pwritev", "sendmsg", "sendto")
}

func (c call) reads() bool { return !c.failed && c.is("read", "recvmsg", "recvfrom") }

// firstString returns the first path or buffer among the arguments.
func (c call) firstString() string {
	text, _ := strconv.Unquote(stringPattern.FindString(c.arguments)) // A call without one gives "".
	return text
}

// byTheClock reports whether Go's runtime makes the call to schedule, sleep or
// preempt. The number of those calls depends on how long things take.
func (c call) byTheClock() bool {
	return c.is("futex", "nanosleep", "clock_nanosleep", "epoll_wait", "epoll_pwait", "epoll_pwait2", "sched_yield", "restart_syscall",
		"getpid", "tgkill", "rt_sigreturn") || c.is("read", "write") && c.file == "anon_inode:[eventfd]"
}

// work is what some processes have done.
type work struct {
	calls, opens, mkdirs, processes int
	saves, moves, roundTrips        int
	systemdCalls, systemdSignals    int
}

// liveDir is where the system's manager saves its live steps.
var liveDir = paths.System().Runtime + "/steps"

// countWork leaves out what a step's command does, which must be the program true.
func countWork(calls []call) (w work, err error) {
	inCommand := map[string]bool{}
	for _, c := range calls {
		if inCommand[c.thread] || c.byTheClock() {
			continue
		}
		w.calls++
		switch {
		case c.is("execve") && !c.failed:
			inCommand[c.thread] = strings.HasSuffix(c.firstString(), "/true")
		case c.is("open", "openat", "openat2"):
			w.opens++
		case c.is("mkdir", "mkdirat"):
			w.mkdirs++
		case c.is("fork", "vfork", "clone", "clone3") && !c.failed && !strings.Contains(c.arguments, "CLONE_THREAD"):
			w.processes++
		case c.writes() && strings.HasPrefix(c.file, liveDir):
			w.saves++
		case c.writes() && (strings.HasSuffix(c.file, "/cgroup.procs") || strings.HasSuffix(c.file, "/tasks")):
			w.moves++
		}
	}
	w.roundTrips = countRoundTrips(calls)
	w.systemdCalls, w.systemdSignals, err = countSystemdMessages(calls)
	return w, err
}

// countRoundTrips counts how often a client has written to the manager and then read from it.
func countRoundTrips(calls []call) (trips int) {
	toManager, asked := map[string]bool{}, map[string]bool{}
	for _, c := range calls {
		switch {
		case c.is("connect"):
			toManager[c.file] = c.firstString() == paths.System().Socket()
		case c.writes():
			asked[c.file] = toManager[c.file]
		case c.reads() && asked[c.file]:
			asked[c.file] = false
			trips++
		}
	}
	return trips
}

// countSystemdMessages counts the calls to systemd, and the signals that have come
// on the same sockets. The trace must begin and end between two messages.
func countSystemdMessages(calls []call) (sent, signals int, err error) {
	received := map[string]*bytes.Buffer{}
	for _, c := range calls {
		if c.writes() && strings.HasPrefix(c.file, "socket:") && isSystemdCall(c.firstString()) {
			sent++
			received[c.file] = new(bytes.Buffer)
		}
	}
	for _, c := range calls {
		if stream := received[c.file]; stream != nil && c.reads() {
			stream.WriteString(c.firstString())
		}
	}
	for _, stream := range received {
		for stream.Len() > 0 {
			message, err := dbus.DecodeMessage(stream)
			if err != nil {
				return 0, 0, fmt.Errorf("decode what systemd has sent: %w", err)
			} else if message.Type == dbus.TypeSignal {
				signals++
			}
		}
	}
	return sent, signals, nil
}

func isSystemdCall(data string) bool {
	// Other data must not reach the decoder, which would take its bytes for a length.
	if !strings.Contains(data, "org.freedesktop.systemd1\x00") {
		return false
	}
	message, err := dbus.DecodeMessage(strings.NewReader(data))
	return err == nil && message.Type == dbus.TypeMethodCall
}
