package inherit

import (
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// policyModes are as numa_maps spells them, in the kernel's order.
var policyModes = [...]string{"default", "prefer", "bind", "interleave", "local", "prefer (many)", "weighted interleave"}

var policyFlags = map[string]uint32{"static": unix.MPOL_F_STATIC_NODES, "relative": unix.MPOL_F_RELATIVE_NODES, "balancing": unix.MPOL_F_NUMA_BALANCING}

// readMemoryPolicy reads the NUMA policy of the process's first mapping. That is the
// program's text, which has no policy of its own and so shows the process's. The kernel
// shows that policy nowhere else.
func (s *State) readMemoryPolicy(ctx context.Context, pid int) error {
	file, err := os.Open(procPath(pid, "numa_maps"))
	if proc.IsShortage(err) {
		return err
	} else if err != nil {
		return nil // A kernel without NUMA has no such file.
	}
	// The read takes a lock that a stuck process may hold.
	read := make(chan string, 1)
	go func() {
		defer file.Close()
		head := make([]byte, 128)
		n, _ := file.Read(head)
		read <- string(head[:n])
	}()
	select {
	case head := <-read:
		s.memoryPolicy = parseMemoryPolicy(head)
		return nil
	case <-ctx.Done():
		return fmt.Errorf("read %s: %w", file.Name(), ctx.Err())
	}
}

// parseMemoryPolicy reads the start of a line such as "00400000 bind=static:0-1 file=/bin/sh".
func parseMemoryPolicy(line string) (policy hold.MemoryPolicy) {
	_, line, _ = strings.Cut(line, " ")
	rest := ""
	for mode, name := range policyModes {
		if after, is := strings.CutPrefix(line, name); is {
			policy.Mode, rest = uint32(mode), after
		}
	}
	if end := strings.IndexAny(rest, " \n"); end >= 0 {
		rest = rest[:end]
	}
	flags, list, _ := strings.Cut(rest, ":")
	for flag := range strings.SplitSeq(strings.TrimPrefix(flags, "="), "|") {
		policy.Mode |= policyFlags[flag]
	}
	nodes, _ := cgroup.ParseCPUSet(list) // Nodes are listed as CPUs are, and some modes have none.
	for _, node := range nodes {
		if node/64 < len(policy.Nodes) {
			policy.Nodes[node/64] |= 1 << (node % 64)
		}
	}
	return policy
}
