package slurmconf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// A pool gathers one node's resources.
type pool struct {
	result    *Result
	resources []resource
	// autoDetect is the setting for lines that have none of their own.
	autoDetect setting
	// gpus are the files that are one GPU each.
	gpus                             []string
	hasGPULines, hasGPUsWithoutFiles bool
	// followsSlurmConf is true if slurm.conf gave the node's Gres, so that the records have grants.
	followsSlurmConf bool
	// gpuVariables are the variables of the first GPU line that chooses any. lastVariables
	// are those of the latest line for each name.
	gpuVariables  variables
	lastVariables map[string]variables
	// listed says on which line each file was first listed for a name.
	listed map[namedFile]Position
	files  int
	// examined holds the files that have been looked for on this machine.
	examined map[string]bool
}

type namedFile struct{ name, file string }

var (
	asEntry      = judgement{CarriedOver, "As an entry under gres."}
	oneShareEach = judgement{Different, "As an entry under gres with one share for each device. To take the count from the node's Gres, give slurm.conf too."}
)

// newPool makes a first pass over the records, because a line may depend on a later one.
func newPool(records []record, r *Result) (*pool, error) {
	p := &pool{result: r, listed: map[namedFile]Position{}, examined: map[string]bool{}, lastVariables: map[string]variables{}}
	var forAll, forNode setting
	var cards []resource
	for _, rec := range records {
		if rec.onlyDetects() && rec.has(fieldNodeName) {
			forNode = rec.get(fieldAutoDetect)
		} else if rec.onlyDetects() {
			forAll = rec.get(fieldAutoDetect)
		}
		resource, err := rec.resource()
		if err != nil {
			return nil, err
		} else if p.files += len(resource.files); p.files > maxPoolFiles {
			return nil, rec.fault(errPoolTooLarge)
		} else if resource.name != gpu || rec.isLeftOut() {
			continue
		} else if !resource.oneUnit {
			cards = append(cards, rec.grant.cut(resource))
		}
		p.hasGPULines, p.hasGPUsWithoutFiles = true, p.hasGPUsWithoutFiles || len(resource.files) == 0
		p.gpuVariables = p.gpuVariables.or(rec.variables())
	}
	slices.SortStableFunc(cards, byRank)
	for _, r := range cards {
		p.gpus = append(p.gpus, r.files...)
	}
	p.autoDetect = cmp.Or(forNode, forAll)
	return p, nil
}

var errPoolTooLarge = fmt.Errorf("the node has more than %d device files; check the ranges, and give each node's lines a NodeName", maxPoolFiles)

// add adds a record's resource to the pool, and returns the judgement on the record.
func (p *pool) add(rec record) (judgement, error) {
	r, err := rec.resource()
	if err != nil {
		return judgement{}, err
	}
	count := rec.amount(r)
	if len(r.files) > 0 && !r.isShared() && count != r.units() {
		return judgement{}, rec.get(fieldCount).refuse(fmt.Errorf("the files make it %d; correct one of the two, or remove Count", r.units()))
	} else if rec.grant == nil {
		return p.addResource(rec, r, count)
	} else if rec.isLeftOut() {
		p.variablesFor(rec, r) // Later lines still inherit its flags.
		return judgement{WithoutEffect, "The node's Gres in slurm.conf leaves no room for it, so Slurm ignores it too."}, nil
	}
	outcome, err := p.addResource(rec, rec.grant.cut(r), rec.grant.count)
	if outcome == asEntry && rec.grant.count != count {
		outcome.note = "As an entry under gres, with as many as the node's Gres in slurm.conf gives it."
	}
	return outcome, err
}

func (p *pool) addResource(rec record, r resource, count uint64) (judgement, error) {
	switch {
	case count == 0 && (len(r.files) == 0 || r.isShared()):
		return judgement{WithoutEffect, "A count of 0 offers nothing, so the line is left out."}, nil
	case r.isShared():
		return p.addShares(rec, r, count)
	case len(r.files) > 0:
		return asEntry, p.append(rec, r)
	case r.name != gpu || slices.Contains(splitFlags(rec.get(fieldFlags).value), flagCountOnly):
		r.count = count
		return asEntry, p.append(rec, r)
	case detects(p.detectorOf(rec)):
		return p.addDetected(rec, r)
	}
	return judgement{}, rec.fault(errors.New("a GPU needs its device; add one, such as File=/dev/nvidia0"))
}

func (p *pool) addShares(rec record, r resource, count uint64) (judgement, error) {
	outcome := asEntry
	if detected, possible := r.detecting(p.detectorOf(rec)); possible && len(r.files) == 0 && len(p.gpus) == 0 {
		if detected.count = count; !rec.hasCount() {
			return oneShareEach, p.append(rec, detected)
		}
		return judgement{CarriedOver, "As an entry under gres, spread over the cards that are detected."}, p.append(rec, detected)
	} else if len(r.files) == 0 {
		if len(p.gpus) == 0 || len(p.gpus) > maxEntryFiles {
			p.result.warn(rec.Position, fmt.Sprintf("%s is left out, since it is not known which GPUs it shares; give its File in gres.conf", r.name))
			return judgement{Different, "Left out: stepmgr must know the devices that are shared."}, nil
		} else if p.files += len(p.gpus); p.files > maxPoolFiles {
			return judgement{}, rec.fault(errPoolTooLarge)
		}
		r.files, outcome.note = p.gpus, "As an entry under gres, spread over all of the node's GPUs."
	}
	r.count = count - count%r.units()
	switch {
	case r.oneUnit:
		r.count = 0
		outcome = judgement{Different, "As an entry under gres with a single share: stepmgr does not divide a unit of several files."}
	case !rec.hasCount():
		r.count = r.units()
		outcome = oneShareEach
	case r.count == 0 && rec.grant != nil:
		return judgement{}, rec.fault(fmt.Errorf("the node has %d of %s, which is less than one share for each of %d devices; raise it in slurm.conf and in any Count", count, r.name, r.units()))
	case r.count == 0:
		return judgement{}, rec.get(fieldCount).refuse(fmt.Errorf("that is less than one share for each of %d devices; raise it", r.units()))
	case r.count != count:
		outcome = judgement{Different, fmt.Sprintf("As an entry under gres with a count of %d, since each device must have the same number of shares.", r.count)}
	}
	return outcome, p.append(rec, r)
}

func (p *pool) append(rec record, r resource) error {
	// The MIG instances of one GPU all need the GPU's own device file, so units of several
	// files may share a file.
	if !r.oneUnit {
		for _, file := range r.files {
			if first, twice := p.listed[namedFile{r.name, file}]; twice {
				return rec.fault(fmt.Errorf("%s already has %.80q, from %s; list it once, or give the lines different NodeNames", r.name, file, first))
			}
			p.listed[namedFile{r.name, file}] = rec.Position
		}
	}
	r.variables = p.variablesFor(rec, r)
	p.resources = append(p.resources, r)
	p.examine(rec.Position, r.files)
	return nil
}

// examine warns about files that are not devices here. That is not an error, since the
// configuration may be meant for another machine.
func (p *pool) examine(at Position, files []string) {
	var missing []string
	for _, file := range files {
		if !p.examined[file] {
			if info, err := os.Stat(file); err != nil || info.Mode()&fs.ModeDevice == 0 {
				missing = append(missing, file)
			}
		}
		p.examined[file] = true
	}
	if len(missing) == 1 {
		p.result.warn(at, missing[0]+" is not a device on this machine; check that the node has it")
	} else if len(missing) > 1 {
		p.result.warn(at, fmt.Sprintf("%s and %d more are not devices on this machine; check that the node has them", missing[0], len(missing)-1))
	}
}
