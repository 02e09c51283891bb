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
	// oneUnit is true if the files together are one unit. Otherwise each file is a unit.
	oneUnit bool
	// count is 0 if the number of files determines it.
	count uint64
	// If detect is set there are no files, and the entry takes the detected cards that match.
	detect bool
	match  string
	variables
	// rank is the resource's position in Slurm's order. busIndex is its position on the
	// PCI bus according to Links, or -1.
	rank, busIndex int
}

func (r resource) label() string { return quota{name: r.name, kind: r.kind}.label() }

// knownName converts the names gpu, mps and shard to lower case, which stepmgr requires.
// It leaves other names unchanged.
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
