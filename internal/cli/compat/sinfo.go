package compat

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/cli/compat/forms"
	"github.com/stepmgr/stepmgr/internal/cli/compat/getopt"
	"github.com/stepmgr/stepmgr/internal/cli/compat/jobs"
	"github.com/stepmgr/stepmgr/internal/cli/compat/request"
	"github.com/stepmgr/stepmgr/internal/cli/compat/table"
	"github.com/stepmgr/stepmgr/internal/cli/reach"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

func sinfoCommand() command {
	return command{run: sinfo, options: getopt.Of(
		`all,a cluster= clusters,M= dead,d exact,e federation format,o= Format,O= future,F help hide iterate,i= json? list-reasons,R local long,l noconvert
		Node,N nodes,n= noheader,h partition,p= reservation,T responding,r sort,S= states,t= summarize,s usage verbose,v version,V yaml?`),
		usage: `Usage: sinfo [OPTION...]

Show this node, as the one node of one partition.

  -o, --format='%P %C'   -O, --Format=Partition,CPUs   -N, --Node   -s, --summarize   -h, --noheader

The fields are: ` + strings.Join(nodeFields().Names(), " ")}
}

// A nodeRow is sinfo's one row.
type nodeRow struct {
	request.Capacity
	node            api.Node
	queue           api.Queue
	partition, host string
	usedCPUs        uint64
}

func sinfo(ctx context.Context, options []getopt.Option, operands []string) error {
	l, row := layout{letters: os.Getenv("SINFO_FORMAT")}, nodeRow{partition: forms.DefaultPartition, host: forms.Host()}
	format := "%9P %.5a %.10l %.6D %.6t %N"
	for _, option := range options {
		switch option.Name {
		case "Node":
			format = fmt.Sprintf("%%%dN %%.6D %%.9P %%6t", max(len(row.host), len("NODELIST"))+1)
		case "summarize":
			format = "%9P %.5a %.10l %.16F %N"
		case "partition":
			// A job may name any partition, so show the node under whatever name is asked for.
			row.partition, _, _ = strings.Cut(option.Value, ",")
		case "nodes":
			if here, err := namesThisNode(option.Value); !here {
				return cmp.Or(err, fmt.Errorf("--nodes: stepmgr has only the node %s; name that", row.host))
			}
		case "dead", "future", "iterate", "json", "list-reasons", "long", "reservation", "states", "yaml":
			return unsupported(option)
		}
		l.read(option)
	}
	t, err := tableOf(l, nodeFields(), format)
	if err = cmp.Or(err, noOperands(operands)); err == nil {
		err = row.read(ctx)
	}
	if err != nil {
		return err
	}
	return t.Write(os.Stdout, !l.noHeader, slices.Values([]nodeRow{row}))
}

func (r *nodeRow) read(ctx context.Context) (err error) {
	manager := reach.NodeManager()
	if r.node, err = manager.Node(ctx); err != nil {
		return err
	} else if r.queue, err = manager.Queue(ctx); err != nil {
		return err
	}
	r.Capacity = capacityOf(r.node)
	// Count the CPUs from the live jobs. The node's own list of holders omits the jobs
	// that are not confined to their CPUs, and the jobs in the user's own manager.
	for _, manager := range reach.AllManagers(reach.LiveSteps) {
		live, err := manager.List(ctx, api.Filter{States: jobs.StartedStates()})
		if err != nil {
			return err
		}
		for _, record := range live {
			if record.Step == api.MainStep {
				r.usedCPUs = min(r.CPUs, r.usedCPUs+jobs.CPUsOf(&record))
			}
		}
	}
	return nil
}

func (r nodeRow) state() (short, long string) {
	switch {
	case r.queue.Paused != nil && r.usedCPUs > 0:
		return "drng", "draining"
	case r.queue.Paused != nil:
		return "drain", "drained"
	case r.usedCPUs == 0:
		return "idle", "idle"
	case r.usedCPUs < r.CPUs:
		return "mix", "mixed"
	}
	return "alloc", "allocated"
}

// gres adds up the pool by name and type, as in "gpu:a100:2".
func (r nodeRow) gres() string {
	var kinds []string
	counts := map[string]uint64{}
	for _, resource := range r.node.Gres {
		kind := gres.Kind(resource.Name, resource.Type)
		if counts[kind] += resource.Count; !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	for i, kind := range kinds {
		kinds[i] = kind + ":" + number(counts[kind])
	}
	return orNull(strings.Join(kinds, ","))
}

func nodeFields() table.Fields[nodeRow] {
	field := func(letter byte, name, title string, value func(nodeRow) string) table.Field[nodeRow] {
		return table.Field[nodeRow]{Letter: letter, Name: name, Title: title, Value: value}
	}
	always := func(text string) func(nodeRow) string { return func(nodeRow) string { return text } }
	host := func(r nodeRow) string { return r.host }
	return table.Fields[nodeRow]{
		field('P', "Partition", "PARTITION", func(r nodeRow) string { return r.partition + "*" }),
		field('R', "PartitionName", "PARTITION", func(r nodeRow) string { return r.partition }),
		field('a', "Available", "AVAIL", always("up")),
		field('l', "Time", "TIMELIMIT", always("infinite")),
		field('L', "DefaultTime", "DEFAULTTIME", always("n/a")),
		field('p', "PriorityTier", "PRIO_TIER", always("1")),
		field('D', "Nodes", "NODES", always("1")),
		field('N', "NodeList", "NODELIST", host),
		field('n', "NodeHost", "HOSTNAMES", host),
		field('t', "StateCompact", "STATE", func(r nodeRow) string { short, _ := r.state(); return short }),
		field('T', "StateLong", "STATE", func(r nodeRow) string { _, long := r.state(); return long }),
		field('E', "Reason", "REASON", func(r nodeRow) string { return cmp.Or(cmp.Or(r.queue.Paused, new(api.Pause)).Reason, "none") }),
		field('c', "CPUs", "CPUS", func(r nodeRow) string { return number(r.CPUs) }),
		field('C', "CPUsState", "CPUS(A/I/O/T)", func(r nodeRow) string { return fmt.Sprintf("%d/%d/0/%d", r.usedCPUs, r.CPUs-r.usedCPUs, r.CPUs) }),
		field('A', "NodeAI", "NODES(A/I)", func(r nodeRow) string { return fmt.Sprintf("%d/%d", min(r.usedCPUs, 1), 1-min(r.usedCPUs, 1)) }),
		field('F', "NodeAIOT", "NODES(A/I/O/T)", func(r nodeRow) string { return fmt.Sprintf("%d/%d/0/1", min(r.usedCPUs, 1), 1-min(r.usedCPUs, 1)) }),
		field('m', "Memory", "MEMORY", func(r nodeRow) string { return number(r.MemoryBytes / forms.MiB) }),
		field('e', "FreeMem", "FREE_MEM", func(r nodeRow) string { return number(r.node.Memory.FreeBytes / forms.MiB) }),
		field('G', "Gres", "GRES", nodeRow.gres),
		field('f', "Features", "AVAIL_FEATURES", always("(null)")),
	}
}
