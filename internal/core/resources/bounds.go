package resources

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Shortfalls returns a warning for each limit that the caller has given and will
// never reach, because a cgroup above the job has a lower one, or the node has less.
func (r Request) Shortfalls(above []cgroup.Bound) (warnings []string) {
	var warned []cgroup.Resource
	for _, bound := range slices.SortedStableFunc(slices.Values(above), func(a, b cgroup.Bound) int { return cmp.Compare(a.Most, b.Most) }) {
		given, format := limits.Number(r.given, bound.Resource)
		asked, _ := limits.Number(r.Limits, bound.Resource)
		// The kernel rounds a limit on memory down to whole pages, which is not worth a warning.
		if given == 0 || asked <= bound.Most || format(asked) == format(bound.Most) || slices.Contains(warned, bound.Resource) {
			continue
		}
		warned = append(warned, bound.Resource)
		warnings = append(warnings, fmt.Sprintf("--%s %s cannot be reached: %s, above the job, allows only %s for all that it holds; ask for less, or have that limit raised",
			bound.Resource, format(asked), bound.Dir, format(bound.Most)))
	}
	for _, resource := range []cgroup.Resource{cgroup.Memory, cgroup.Swap, cgroup.CPUQuota, cgroup.Pids} {
		if warning := r.beyondNode(resource); warning != "" && !slices.Contains(warned, resource) {
			warnings = append(warnings, warning)
		}
	}
	if warning := r.given.Signal; warning != nil && warning.Number != 0 && r.newJob && *cmp.Or(r.Limits.TimeUSec, new(uint64)) == 0 {
		warnings = append(warnings, "--signal warns of the time limit, and the job has none; give --time too")
	}
	return warnings
}
