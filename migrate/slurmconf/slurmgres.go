package slurmconf

import (
	"errors"
	"fmt"
	"slices"
)

// applySlurmConf sets the records' grants, and returns extra records for the resources
// that only slurm.conf mentions. If slurm.conf does not give the node's Gres, it warns and
// leaves the records unchanged.
func applySlurmConf(sources []source, records []record, hasGresConf bool, r *Result) (added []record, applied bool, err error) {
	node, err := findNode(sources, r.Node)
	if unknown, isUnknown := errors.AsType[*unknownNode](err); isUnknown {
		r.warn(unknown.Position, "the pool keeps the order and the counts of gres.conf, which may not be Slurm's, because "+unknown.problem)
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	quotas, err := parseQuotas(node.gres)
	if err != nil {
		return nil, false, err
	} else if node.gres.key != "" {
		r.find(node.gres, judgement{CarriedOver, "As the order and the counts of the entries under gres. Nothing else is taken from slurm.conf."})
	}
	node.gres.Position = node.at()
	m := merger{result: r, gres: node.gres, autoDetect: nodeDetector(records), hasGresConf: hasGresConf}
	if err := m.merge(records, quotas); err != nil {
		return nil, false, err
	}
	for i, rec := range m.added {
		name := rec.get(fieldName).value
		sameName := func(other record) bool { return other.get(fieldName).value == name }
		if err := rec.check(); err != nil {
			return nil, false, err
		} else if (resource{name: name}).isShared() && slices.ContainsFunc(m.added[:i], sameName) {
			return nil, false, node.gres.refuse(fmt.Errorf("%s has several types, and slurmd must be told the devices of each; give each type a line with File and Count in gres.conf", name))
		}
	}
	return m.added, true, nil
}

// asQuota writes an added record in the syntax of Gres in slurm.conf.
func (rec record) asQuota() string {
	return quota{name: rec.get(fieldName).value, kind: rec.get(fieldType).value}.label() + ":" + rec.get(fieldCount).value
}
