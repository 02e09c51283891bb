package slurmconf

import (
	"fmt"
	"slices"
	"strings"
)

// maxNodeLines allows two lines for each file of the largest pool.
const maxNodeLines = 2 * maxPoolFiles

// convertGres returns the resources of the result's node.
func convertGres(lines []line, slurmConfs []source, r *Result) ([]resource, error) {
	own, others, err := selectRecords(lines, r.Node)
	if err != nil {
		return nil, err
	}
	var added []record
	var applied bool
	if len(slurmConfs) == 0 {
		warnIfOrderMayDiffer(own, r)
	} else if added, applied, err = applySlurmConf(slurmConfs, own, len(lines) > 0, r); err != nil {
		return nil, err
	}
	p, err := newPool(slices.Concat(own, added), r)
	if err != nil {
		return nil, err
	}
	p.followsSlurmConf = applied
	for _, rec := range own {
		outcome, before := judgement{CarriedOver, "It selects this node."}, len(p.resources)
		if rec.has(fieldName) {
			if outcome, err = p.add(rec); err != nil {
				return nil, err
			}
		}
		p.report(rec, outcome, slices.ContainsFunc(p.resources[before:], resource.isGPU))
	}
	for _, rec := range added {
		outcome, err := p.add(rec)
		if err != nil {
			return nil, err
		}
		r.find(setting{rec.Position, "Gres", rec.asQuota()}, outcome)
	}
	if p.addUnlisted(); applied {
		p.putInSlurmsOrder(nodeDetector(own))
	}
	for _, rec := range others {
		for _, s := range rec.settings {
			r.find(s, judgement{WithoutEffect, "For other nodes."})
		}
	}
	// If slurm.conf has the node, its name is right, and gres.conf may simply have no line for it.
	if !applied {
		warnIfUnnamed(own, others, r)
	}
	return p.resources, nil
}

func selectRecords(lines []line, node string) (own, others []record, err error) {
	for _, l := range lines {
		rec, err := parseRecord(l)
		if err != nil {
			return nil, nil, err
		}
		applies, err := rec.isFor(node)
		if err != nil {
			return nil, nil, err
		} else if !applies {
			others = append(others, rec)
		} else if len(own) == maxNodeLines {
			return nil, nil, rec.fault(fmt.Errorf("the node has more than %d lines; give each node's lines a NodeName", maxNodeLines))
		} else if err := rec.check(); err != nil {
			return nil, nil, err
		} else {
			own = append(own, rec)
		}
	}
	return own, others, nil
}

func warnIfUnnamed(own, others []record, r *Result) {
	for _, rec := range own {
		if rec.has(fieldNodeName) {
			return
		}
	}
	if len(others) == 0 {
		return
	}
	advice := "give --node with a name that they list"
	if short, _, isQualified := strings.Cut(r.Node, "."); isQualified {
		advice += ", perhaps " + short
	}
	r.warn(others[0].Position, fmt.Sprintf("no NodeName line matches node %q, so all of them are left out; %s (this one has %.80s)",
		r.Node, advice, others[0].get(fieldNodeName).value))
}
