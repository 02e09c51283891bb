package inspect

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

const stepdName = "slurmstepd"

// A Stepd is a step's supervisor, slurmstepd.
type Stepd struct {
	PID int `json:"pid"`
	// State is the kernel's letter for it, such as S, or T for stopped.
	State string `json:"state"`

	id ID
}

func (s Stepd) stopped() bool { return s.State == "T" || s.State == "t" }

// A status is the part of /proc/PID/status that we use. Unlike stat and cmdline,
// that file takes no lock which a stuck process may hold.
type status struct {
	state  string
	parent int
	root   bool
}

func readStatus(pid int) status {
	text, _ := proc.Read(pid, "status") // A process that has gone has no state.
	return parseStatus(text)
}

func parseStatus(text string) (s status) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "State:":
			s.state = fields[1]
		case "PPid:":
			s.parent, _ = strconv.Atoi(fields[1])
		case "Uid:":
			s.root = fields[1] == "0"
		}
	}
	return s
}

// findStepds goes by process title, since on v1 a slurmstepd need not be in its
// step's cgroups. Only root's count: anyone can take that title.
func findStepds(ctx context.Context) (stepds []Stepd) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || proc.Comm(pid) != stepdName {
			continue
		}
		// A task has its supervisor's title until it execs.
		s := readStatus(pid)
		if !s.root || proc.Comm(s.parent) == stepdName {
			continue
		}
		if id, ok := idOfTitle(title(ctx, pid)); ok {
			stepds = append(stepds, Stepd{PID: pid, State: s.state, id: id})
		}
	}
	return stepds
}

// title gives up on a process that is stuck while it holds its memory map.
func title(ctx context.Context, pid int) string {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	read := make(chan string, 1)
	go func() {
		text, _ := proc.Read(pid, "cmdline")
		read <- text
	}()
	select {
	case text := <-read:
		return text
	case <-ctx.Done():
		return ""
	}
}

// seesAllProcesses is false under hidepid, where no slurmstepd can be found.
func seesAllProcesses() bool { return proc.Comm(1) != "" }
