package slurmconf

import (
	"fmt"
	"strings"
)

// maxNodeLines leaves room for a line for each file of the largest pool, twice over.
const maxNodeLines = 2 * maxPoolFiles

// convertGres returns the resources of the result's node.
func convertGres(lines []line, r *Result) ([]resource, error) {
	own, others, err := selectRecords(lines, r.Node)
	if err != nil {
		return nil, err
	}
	p, err := newPool(own, r)
	if err != nil {
		return nil, err
	}
	for _, rec := range own {
		outcome := judgement{CarriedOver, "It selects this node."}
		if rec.has(fieldName) {
			if outcome, err = p.add(rec); err != nil {
				return nil, err
			}
		}
		rec.report(outcome, r)
	}
	for _, rec := range others {
		for _, s := range rec.settings {
			r.find(s, judgement{WithoutEffect, "For other nodes."})
		}
	}
	if detects(p.autoDetect) && len(p.gpus) == 0 {
		r.warn(p.autoDetect.Position, `Slurm detects this node's GPUs and stepmgr does not, so the pool has none; add a line such as "Name=gpu File=/dev/nvidia[0-3]" ("slurmd -G" lists them)`)
	}
	warnIfUnnamed(own, others, r)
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
