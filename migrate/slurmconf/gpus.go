package slurmconf

import (
	"fmt"
	"slices"
	"strings"
)

// NodeGPUs is what Slurm's files say about the GPUs of one node.
type NodeGPUs struct {
	// Node is Slurm's name for the node, and GresConf the file that was read beside slurm.conf.
	Node, GresConf string
	// Position is the line of slurm.conf that gives the node its Gres.
	Position Position
	// AutoDetect is in lower case, and empty if it is off.
	AutoDetect string
	// GPUs are in the order of their indexes, unless AutoDetect sorts them again.
	GPUs []GPU
}

// A GPU is one card, or one MIG instance.
type GPU struct {
	Type string
	// Files is empty for a GPU that is only counted, or that AutoDetect finds.
	Files []string
	// Instance says that the type is that of a MIG instance.
	Instance bool
}

// ReadGPUs reads a slurm.conf and the gres.conf beside it. If node is empty, it uses the
// node that runs on the given host. Unlike Import, it accepts values that are valid in
// Slurm but cannot be written in a stepmgr.yaml.
func ReadGPUs(slurmConf, node, host string) (NodeGPUs, error) {
	main, err := loadSlurmConf(slurmConf)
	if err != nil {
		return NodeGPUs{}, err
	} else if node == "" {
		node = main.nodeOnHost(host)
	}
	found, err := findNode([]source{main}, node)
	if err != nil {
		return NodeGPUs{}, err
	}
	quotas, err := parseQuotas(found.gres)
	if err != nil {
		return NodeGPUs{}, err
	}
	n := NodeGPUs{Node: node, GresConf: beside(slurmConf, string(Gres)), Position: found.at()}
	quotas = slices.DeleteFunc(quotas, func(q quota) bool { return q.name != gpu })
	if len(quotas) == 0 {
		return n, nil
	}
	records, err := readRecords(n.GresConf, node)
	if err != nil {
		return NodeGPUs{}, err
	}
	m := merger{result: &Result{}, gres: found.gres, autoDetect: nodeDetector(records), hasGresConf: true}
	if err := m.merge(records, quotas); err != nil {
		return NodeGPUs{}, err
	} else if detects(m.autoDetect) {
		n.AutoDetect = strings.ToLower(m.autoDetect.value)
	}
	n.GPUs, err = listGPUs(append(records, m.added...))
	return n, err
}

func readRecords(gresConf, node string) (own []record, err error) {
	s, err := load(gresConf)
	if err != nil {
		return nil, err
	}
	for _, l := range s.lines {
		rec, err := parseRecord(l)
		if err != nil {
			return nil, err
		} else if applies, err := rec.isFor(node); err != nil {
			return nil, err
		} else if applies {
			own = append(own, rec)
		}
	}
	return own, nil
}

func listGPUs(records []record) (gpus []GPU, err error) {
	records = slices.DeleteFunc(records, func(rec record) bool { return rec.grant == nil || rec.isLeftOut() })
	slices.SortFunc(records, func(a, b record) int { return a.grant.rank - b.grant.rank })
	for _, rec := range records {
		r, err := rec.resource()
		if err != nil {
			return nil, err
		} else if uint64(len(gpus))+rec.grant.count > maxPoolFiles {
			return nil, rec.fault(fmt.Errorf("the node has more than %d GPUs; check the counts", maxPoolFiles))
		}
		one := GPU{Type: r.kind, Instance: migProfile().MatchString(r.kind)}
		if len(r.files) == 0 {
			gpus = append(gpus, slices.Repeat([]GPU{one}, int(rec.grant.count))...)
		}
		for _, unit := range rec.grant.cut(r).split() {
			one.Files = unit.files
			gpus = append(gpus, one)
		}
	}
	return gpus, nil
}

// PlugStack returns the path of the plugstack.conf that goes with a slurm.conf.
func PlugStack(slurmConf string) (string, error) {
	s, err := loadSlurmConf(slurmConf)
	path := "plugstack.conf"
	for _, l := range s.lines {
		if named, found := l.valueOf("PlugStackConfig"); found {
			path = named
		}
	}
	return beside(slurmConf, path), err
}
