package display

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// Node prints what a node has, what is free and who holds the rest.
func (s *Screen) Node(n api.Node) error {
	var rows [][]cell
	row := func(name, total, free, which string, holders []string) {
		rows = append(rows, []cell{{text: name}, {text: total}, {text: free}, {text: which}, {text: cmp.Or(strings.Join(holders, ", "), blank)}})
	}
	var cpuHolders, memoryHolders []string
	if n.CPUs.Reserved != "" {
		cpuHolders = []string{"the system (" + n.CPUs.Reserved + ")"}
	}
	if n.CPUs.Forbidden != "" {
		cpuHolders = append(cpuHolders, "outside the jobs' cpuset ("+n.CPUs.Forbidden+")")
	}
	for _, h := range n.CPUs.Holders {
		cpuHolders = append(cpuHolders, fmt.Sprintf("%s (%s, %s)", h.ID, s.User(h.UID), h.CPUs))
	}
	which := fmt.Sprintf("%s in %s, %s", n.CPUs.Online, quantity.FormatCount(n.CPUs.Cores, "core"), quantity.FormatCount(n.CPUs.NUMANodes, "NUMA node"))
	row("cpus", countCPUs(n.CPUs.Online), countCPUs(n.CPUs.Free), which, cpuHolders)

	if n.Memory.ReservedBytes > 0 {
		memoryHolders = []string{"the system (" + size(&n.Memory.ReservedBytes) + ")"}
	}
	for _, h := range n.Memory.Holders {
		memoryHolders = append(memoryHolders, fmt.Sprintf("%s (%s, %s)", h.ID, s.User(h.UID), size(&h.LimitBytes)))
	}
	row("memory", size(&n.Memory.TotalBytes), size(&n.Memory.FreeBytes), blank, memoryHolders)

	for _, r := range n.Gres {
		row(gres.Kind(r.Name, r.Type), number(&r.Count, ""), number(&r.Free, ""), devicePaths(r.Resource), r.Holders)
	}
	out := s.table([]column{{"RESOURCE", false}, {"TOTAL", true}, {"FREE", true}, {"WHICH", false}, {"HELD BY", false}}, rows, true, "")
	for _, problem := range n.Problems {
		out += s.paint(red, safetext.Line(problem)) + "\n"
	}
	return s.print(out)
}

func countCPUs(list string) string {
	cpus, _ := cgroup.ParseCPUSet(list) // The manager wrote it.
	return strconv.Itoa(len(cpus))
}

// devicePaths lists a resource's devices. For a GPU it adds the index, by which list and top
// name it, and the UUID.
func devicePaths(r api.Resource) string {
	paths := make([]string, len(r.Devices))
	for i, device := range r.Devices {
		paths[i] = safetext.Line(device.Path)
	}
	text := cmp.Or(strings.Join(paths, ","), blank)
	if gres.IsGPU(r) {
		text += " (" + strings.TrimSuffix(gres.IndexOf(r)+", "+safetext.Line(r.UUID), ", ") + ")"
	}
	return text
}
