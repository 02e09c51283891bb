package resources

import (
	"fmt"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// beyondNode returns a warning if the caller has given a limit on a resource that
// is more than the whole node has, which is mostly a mistake in its unit.
func (r Request) beyondNode(resource cgroup.Resource) string {
	given, format := limits.Number(r.given, resource)
	var has, remedy string
	switch node := r.Node; {
	// The kernel keeps some memory, so a node of 16G has less than its owner would ask for.
	case resource == cgroup.Memory && given > node.Memory+node.Memory/8:
		has, remedy = format(node.Memory)+" of memory", "check its unit"
	// A portable script may allow swap on a node that has none, so warn only of a far larger
	// amount.
	case resource == cgroup.Swap && given > node.Swap+node.Memory:
		has, remedy = format(node.Swap)+" of swap", "check its unit"
	case resource == cgroup.CPUQuota && len(node.Online) > 0 && given > 100*uint64(len(node.Online)):
		has, remedy = quantity.FormatCount(len(node.Online), "CPU"), "100 is one CPU"
	case resource == cgroup.Pids && node.MaxThreads > 0 && given > node.MaxThreads:
		has, remedy = "room for "+format(node.MaxThreads)+" threads", "ask for fewer"
	default:
		return ""
	}
	return fmt.Sprintf("--%s %s cannot be reached: this node has only %s; %s", resource, format(given), has, remedy)
}
