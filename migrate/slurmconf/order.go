package slurmconf

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

func (r resource) isListedGPU() bool { return r.name == gpu && len(r.files) > 0 }

func byRank(a, b resource) int { return cmp.Compare(a.rank, b.rank) }

// nodeDetector returns the AutoDetect that Slurm applies to the node. One on a line
// with NodeName overrides the others.
func nodeDetector(records []record) setting {
	var forAll, forNode setting
	for _, rec := range records {
		if rec.has(fieldAutoDetect) && rec.has(fieldNodeName) {
			forNode = rec.get(fieldAutoDetect)
		} else if rec.onlyDetects() {
			forAll = rec.get(fieldAutoDetect)
		}
	}
	return cmp.Or(forNode, forAll)
}

// putInSlurmsOrder sorts the resources, so that each GPU has the index that it has in Slurm.
func (p *pool) putInSlurmsOrder(autoDetect setting) {
	slices.SortStableFunc(p.resources, byRank)
	if !detects(autoDetect) {
		return
	}
	var cards, others []resource
	for _, r := range p.resources {
		if r.isListedGPU() {
			cards = append(cards, r.split()...)
		} else {
			others = append(others, r)
		}
	}
	// With AutoDetect=nvidia, Slurm does not know the PCI addresses, and sorts by the
	// names of the devices.
	byName := strings.EqualFold(autoDetect.value, "nvidia")
	linked := !byName && !slices.ContainsFunc(cards, func(r resource) bool { return r.busIndex < 0 })
	slices.SortStableFunc(cards, func(a, b resource) int { return strings.Compare(sortKey(a.files), sortKey(b.files)) })
	if linked {
		slices.SortStableFunc(cards, func(a, b resource) int { return cmp.Compare(a.busIndex, b.busIndex) })
	}
	p.resources = append(join(cards), others...)

	const check = `; compare "stepmgr node" with "slurmd -G" on the node, and list the files in Slurm's order if they differ`
	switch detected := slices.ContainsFunc(others, func(r resource) bool { return r.name == gpu && r.detect }); {
	case detected && len(cards) > 0:
		p.result.warn(autoDetect.Position, "Slurm numbers listed and detected GPUs together, and the pool has the listed ones first"+check)
	case detected && byName:
		p.result.warn(autoDetect.Position, "Slurm numbers these GPUs by the names of their devices, and detect by their PCI addresses"+check)
	case len(cards) > 1 && !byName && !linked:
		p.result.warn(autoDetect.Position, "Slurm numbers these GPUs by their PCI addresses, which the files do not tell, so the pool has them in the order of their names"+check)
	}
}

// split returns one resource for each unit.
func (r resource) split() (units []resource) {
	if r.units() == 1 {
		return []resource{r}
	}
	for _, file := range r.files {
		unit := r
		unit.files, unit.busIndex = []string{file}, -1
		units = append(units, unit)
	}
	return units
}

// join undoes split for adjacent units that came from the same line.
func join(units []resource) (joined []resource) {
	for _, r := range units {
		if last := len(joined) - 1; last >= 0 && joined[last].rank == r.rank {
			joined[last].files = append(joined[last].files, r.files...)
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

var number = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\d+`) })

// sortKey pads the numbers, so that nvidia2 comes before nvidia10.
func sortKey(files []string) string {
	return number().ReplaceAllStringFunc(strings.Join(files, ","), func(digits string) string { return fmt.Sprintf("%020s", digits) })
}

// warnIfOrderMayDiffer warns if Slurm may number the GPUs in another order than gres.conf
// lists them. It is used when no slurm.conf was given.
func warnIfOrderMayDiffer(records []record, r *Result) {
	var previous *record
	for _, rec := range records {
		if knownName(rec.get(fieldName).value) != gpu || !rec.has(fieldFile) && !rec.has(fieldMultipleFiles) {
			continue
		}
		cause := ""
		if previous != nil && !strings.EqualFold(rec.get(fieldType).value, previous.get(fieldType).value) {
			cause = "the node has GPUs of several types, which Slurm need not number in the order of gres.conf"
		} else if previous != nil && rec.pass() < previous.pass() {
			cause = "Slurm numbers the GPUs of this line before those of the lines with NodeName"
		}
		if previous = &rec; cause != "" {
			r.warn(rec.Position, cause+", so a job of Slurm may get the wrong card; give slurm.conf too, and the pool is written in Slurm's order")
			return
		}
	}
}
