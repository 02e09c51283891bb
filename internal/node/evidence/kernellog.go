package evidence

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

const (
	// maxUnclaimed limits the kills that are remembered until someone asks about their cgroup.
	maxUnclaimed = 1024
	// maxRecords limits one pass over the log, in case the log grows as fast as we read it.
	maxRecords = 1 << 17
)

// A KernelLog finds the OOM killer's victims in the kernel's log. It returns each kill
// only once, so that a cgroup is never blamed for the kills in an earlier cgroup of the
// same name. A nil KernelLog finds no victims.
type KernelLog struct {
	opened time.Duration

	mu        sync.Mutex
	fd        int
	unclaimed []kill
}

type kill struct {
	at     time.Duration
	cgroup string
	victim api.Process
}

// OpenKernelLog opens the log at its end. Nothing is read until Victims is called. now is
// the current time on the monotonic clock. It returns nil if we may not read the log.
func OpenKernelLog(now time.Duration) *KernelLog {
	fd, err := openLog()
	if err != nil {
		return nil
	}
	if _, err := unix.Seek(fd, 0, io.SeekEnd); err != nil {
		unix.Close(fd)
		return nil
	}
	return &KernelLog{opened: now, fd: fd}
}

func openLog() (int, error) {
	return unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

// Victims returns the processes that were killed in or below any of the cgroups. created
// is when those cgroups were made, on the monotonic clock. Victims never blocks. For
// cgroups that are older than the KernelLog, it may return the same victim more than once.
func (l *KernelLog) Victims(cgroups []string, created time.Duration) (victims []api.Process) {
	if l == nil {
		return nil
	}
	ours := func(k kill) bool {
		return slices.ContainsFunc(cgroups, func(cgroup string) bool { return within(k.cgroup, cgroup) })
	}
	if created < l.opened {
		// The kills may be older than our position in the log, so search the whole log by
		// time. The log's clock drifts from ours, so its times are used only in this case.
		for _, k := range loggedKills() {
			if k.at >= created && ours(k) {
				victims = append(victims, k.victim)
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var rest []kill
	for _, k := range append(l.unclaimed, readKills(l.fd)...) {
		if ours(k) {
			victims = append(victims, k.victim)
		} else {
			rest = append(rest, k)
		}
	}
	l.unclaimed = rest[max(0, len(rest)-maxUnclaimed):]
	return victims
}

func loggedKills() []kill {
	fd, err := openLog()
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return readKills(fd)
}

func readKills(fd int) (kills []kill) {
	record := make([]byte, 8192)
	for range maxRecords {
		n, err := unix.Read(fd, record)
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.EINTR) {
			continue // EPIPE: older records were overwritten, and the rest are still good.
		} else if n <= 0 {
			break
		}
		if k, isKill := parseKill(string(record[:n])); isKill {
			kills = append(kills, k)
		}
	}
	return kills
}

// parseKill reads "6,SEQUENCE,USEC,-;oom-kill:…,task_memcg=PATH,task=NAME,pid=PID,uid=UID".
func parseKill(record string) (kill, bool) {
	header, message, _ := strings.Cut(record, ";")
	message, _, _ = strings.Cut(message, "\n")
	fields := strings.Split(header, ",")
	// Accept only the kernel's own messages, which alone have a priority from 0 to 7.
	if !strings.HasPrefix(message, "oom-kill:") || len(fields) < 3 || len(fields[0]) != 1 || fields[0] > "7" {
		return kill{}, false
	}
	_, rest, _ := strings.Cut(message, ",task_memcg=")
	cgroup, rest, _ := strings.Cut(rest, ",task=")
	// The victim chose its own name, which may contain ",pid=", so search from the end.
	end := strings.LastIndex(rest, ",pid=")
	if end < 0 {
		return kill{}, false
	}
	number, _, _ := strings.Cut(rest[end+len(",pid="):], ",")
	pid, errPID := strconv.Atoi(number)
	usec, errTime := strconv.ParseInt(fields[2], 10, 64)
	victim := api.Process{PID: pid, Comm: unescape(rest[:end])}
	return kill{time.Duration(usec) * time.Microsecond, unescape(cgroup), victim}, errPID == nil && errTime == nil
}

// unescape decodes the log's \xNN escapes. The log writes a backslash in that form too.
func unescape(text string) string {
	if plain, err := strconv.Unquote(`"` + strings.ReplaceAll(text, `"`, `\"`) + `"`); err == nil {
		return plain
	}
	return text
}
