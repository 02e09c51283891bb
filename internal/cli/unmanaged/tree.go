package unmanaged

import (
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// A tree returns the children of a process. It never reads /proc/PID/stat, which a stuck process can block.
type tree func(pid int) []int

// listsChildren reports whether the kernel has CONFIG_PROC_CHILDREN.
var listsChildren = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/thread-self/children")
	return err == nil
})

func readTree() tree {
	if listsChildren() {
		return proc.Children
	}
	return scanTree()
}

// scanTree asks every process of the node for its parent.
func scanTree() tree {
	children := map[int][]int{}
	for _, pid := range proc.Numbers("/proc") {
		status, _ := proc.ReadFields(pid) // A process that has exited gives no PPid, and is skipped.
		if parent, err := strconv.Atoi(status["PPid"]); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	return func(pid int) []int { return slices.Clone(children[pid]) }
}

// descend returns the roots and all their descendants, in ascending order.
func (childrenOf tree) descend(roots []int) []int {
	found := map[int]bool{}
	for queue := slices.Clone(roots); len(queue) > 0; queue = queue[1:] {
		if pid := queue[0]; !found[pid] {
			found[pid], queue = true, append(queue, childrenOf(pid)...)
		}
	}
	return slices.Sorted(maps.Keys(found))
}
