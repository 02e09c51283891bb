package slurmconf

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A detector is a value of AutoDetect.
type detector struct {
	// supported is true if stepmgr can detect these cards too. An empty vendor means any vendor.
	supported bool
	vendor    string
	// runtime names the variable that Slurm sets for these cards, as the key "env" of
	// stepmgr.yaml spells it.
	runtime string
}

var detectors = map[string]detector{
	"nvml":   {true, "nvidia", "cuda"},
	"nvidia": {true, "nvidia", "cuda"},
	"rsmi":   {true, "amd", "rocr"},
	"full":   {supported: true},
	"oneapi": {runtime: "ze"},
}

// migProfile matches the type of a MIG instance, such as 1g.5gb.
var migProfile = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)\dg\.\d+gb`) })

func (p *pool) detectorOf(rec record) setting { return cmp.Or(rec.get(fieldAutoDetect), p.autoDetect) }

// detecting returns the resource with detect set instead of files. possible is false if
// stepmgr cannot do what the AutoDetect setting asks.
func (r resource) detecting(autoDetect setting) (_ resource, possible bool) {
	d := detectors[strings.ToLower(autoDetect.value)]
	r.detect, r.match = true, d.vendor
	// In Slurm a type is a part of the card's name, so it can serve as match. That does
	// not work for AMD, whose driver does not give us the name that Slurm sees.
	if r.kind != "" && d.vendor != "amd" {
		r.match = r.kind
	}
	return r, d.supported && !migProfile().MatchString(r.kind)
}

// addDetected adds a line of GPUs that has no File.
func (p *pool) addDetected(rec record, r resource) (judgement, error) {
	r, possible := r.detecting(p.detectorOf(rec))
	// Check whether an earlier entry would already take all the cards that this one is for.
	shadowed := slices.ContainsFunc(p.resources, func(other resource) bool {
		return other.name == gpu && other.detect && other.match == r.match && other.kind != r.kind
	})
	if !possible || shadowed {
		p.result.warn(rec.Position, "these GPUs are left out, since stepmgr cannot detect which files are theirs; give their File or MultipleFiles in gres.conf")
		return judgement{Different, "Left out: stepmgr cannot detect these devices, and the line has no File."}, nil
	} else if rec.hasCount() {
		return judgement{Different, "As an entry under gres with detect, which takes every such card, whatever the count is."}, p.append(rec, r)
	}
	return judgement{CarriedOver, "As an entry under gres with detect."}, p.append(rec, r)
}

// addUnlisted adds an entry for the GPUs of a node that has AutoDetect, but no line for any GPU.
func (p *pool) addUnlisted() {
	if !detects(p.autoDetect) || p.hasGPULines || p.followsSlurmConf {
		return
	}
	if r, possible := (resource{name: gpu}).detecting(p.autoDetect); possible {
		p.resources = append(p.resources, r)
		p.result.warn(p.autoDetect.Position, "no line says whether this node has GPUs; if it has none, remove the entry with detect, or every step will start with a warning")
	} else {
		p.result.warn(p.autoDetect.Position, `Slurm detects this node's GPUs and stepmgr cannot, so the pool has none; add a line with Name=gpu and their File ("slurmd -G" lists them)`)
	}
}

func (p *pool) judgeAutoDetect(s setting) judgement {
	switch {
	case !detects(s):
		return judgement{WithoutEffect, "stepmgr detects cards only where an entry has detect."}
	case p.followsSlurmConf && !p.hasGPULines:
		return judgement{WithoutEffect, "The node's Gres in slurm.conf has no GPU."}
	case !detectors[strings.ToLower(s.value)].supported:
		return judgement{Different, "stepmgr detects only NVIDIA's and AMD's cards, so its pool has only the files that the lines list."}
	case p.hasGPULines && !p.hasGPUsWithoutFiles:
		return judgement{Different, "The lines list the GPUs' files, so the pool has those and no others."}
	}
	return judgement{CarriedOver, "As detect, which finds whole cards and no MIG instances. Without a Type, a card's type is its model."}
}
