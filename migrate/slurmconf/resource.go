package slurmconf

import (
	"fmt"
	"slices"
	"strings"
)

const gpu = "gpu"

// A resource is one entry under gres.
type resource struct {
	name, kind string
	files      []string
	// oneUnit says that the files are one unit together, and not one each.
	oneUnit bool
	// count is 0 where the files give it.
	count uint64
	// detect stands in place of files, for the cards that match.
	detect bool
	match  string
	variables
	// rank is the place in Slurm's order. busIndex is the place on the PCI bus that Links gives, or -1.
	rank, busIndex int
}

func (r resource) label() string { return quota{name: r.name, kind: r.kind}.label() }

// knownName spells Slurm's own resources in the one case in which stepmgr knows them.
func knownName(name string) string {
	if lower := (resource{name: strings.ToLower(name)}); lower.name == gpu || lower.isShared() {
		return lower.name
	}
	return name
}

func (r resource) isGPU() bool {
	return (r.name == gpu || r.isShared()) && (r.detect || len(r.files) > 0)
}

func (r resource) isShared() bool { return r.name == "mps" || r.name == "shard" }

func (r resource) units() uint64 {
	if r.oneUnit {
		return 1
	}
	return uint64(len(r.files))
}

// resource returns a checked record's name, type and files.
func (rec record) resource() (resource, error) {
	r := resource{name: knownName(rec.get(fieldName).value), kind: rec.get(fieldType).value, oneUnit: rec.has(fieldMultipleFiles)}
	r.busIndex = slices.Index(strings.Split(rec.get(fieldLinks).value, ","), "-1")
	for _, field := range []gresField{fieldFile, fieldMultipleFiles} {
		if s := rec.get(field); rec.has(field) {
			var err error
			if r.files, err = expandFiles(s.value); err != nil {
				return resource{}, s.fault(fmt.Errorf("%s: %w", s.key, err))
			}
		}
	}
	return r, nil
}
