package slurmconf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/hostlist"
)

// A record is one line of gres.conf.
type record struct {
	Position
	settings []setting
	// last maps each field to the index of its last setting, which is the one that takes effect.
	last map[gresField]int
	// grant is nil unless slurm.conf gave the node's Gres.
	grant *grant
}

func parseRecord(l line) (record, error) {
	settings, err := l.settingsOf(Gres)
	return newRecord(l.Position, settings), err
}

func newRecord(at Position, settings []setting) record {
	rec := record{Position: at, settings: settings, last: map[gresField]int{}}
	for i, s := range settings {
		rec.last[gresKeys[s.name()]] = i
	}
	return rec
}

func (rec record) isLeftOut() bool { return rec.grant != nil && rec.grant.count == 0 }

// hasCount reports whether the line has a count, either its own or one from slurm.conf.
func (rec record) hasCount() bool { return rec.has(fieldCount) || rec.grant != nil }

// amount returns how many units the line offers, without regard to slurm.conf.
func (rec record) amount(r resource) uint64 {
	if count, err := parseCount(rec.get(fieldCount).value); err == nil {
		return count
	}
	return max(r.units(), 1)
}

func (rec record) has(field gresField) bool {
	_, given := rec.last[field]
	return given
}

func (rec record) get(field gresField) setting {
	if !rec.has(field) {
		return setting{}
	}
	return rec.settings[rec.last[field]]
}

func (rec record) isFor(node string) (bool, error) {
	if !rec.has(fieldNodeName) {
		return true, nil
	}
	nodes := rec.get(fieldNodeName)
	matches, err := hostlist.Contains(nodes.value, node)
	if err != nil {
		return false, nodes.fault(fmt.Errorf("%s: %w", nodes.key, err))
	}
	return matches, nil
}

func (rec record) check() error {
	if !rec.has(fieldName) && !rec.onlyDetects() {
		return rec.fault(errors.New("the line has no Name; add one, such as Name=gpu, or join the line to the one that has it"))
	} else if rec.has(fieldFile) && rec.has(fieldMultipleFiles) {
		return rec.fault(errors.New("File and MultipleFiles exclude each other; remove one of them"))
	}
	checks := []check{fieldAutoDetect: checkAutoDetect, fieldName: checkLabel, fieldType: checkType, fieldCount: parsedBy(parseCount), fieldFlags: checkFlags}
	for i, check := range checks {
		if field := gresField(i); check != nil && rec.has(field) {
			if err := check(rec.get(field).value); err != nil {
				return rec.get(field).refuse(err)
			}
		}
	}
	return rec.checkVariables()
}

func (rec record) onlyDetects() bool {
	return rec.has(fieldAutoDetect) && (len(rec.last) == 1 || len(rec.last) == 2 && rec.has(fieldNodeName))
}

func checkFlags(value string) error {
	known := oneOf(slices.Sorted(maps.Keys(gresFlags))...)
	for _, flag := range splitFlags(value) {
		if err := known(flag); err != nil {
			return err
		}
	}
	return nil
}

// report adds a finding for each setting of a record. The keys that describe the resource
// get outcome, and each other key gets a judgement of its own.
func (p *pool) report(rec record, outcome judgement, isGPU bool) {
	r := p.result
	for i, s := range rec.settings {
		field := gresKeys[s.name()]
		switch {
		case rec.last[field] != i:
			r.find(s, overriddenBy(rec.get(field)))
		case field == fieldAutoDetect && rec.onlyDetects() && s != p.autoDetect:
			r.find(s, judgement{WithoutEffect, fmt.Sprintf("The %s at %s overrides it.", p.autoDetect.key, p.autoDetect.Position)})
		case field == fieldAutoDetect:
			r.find(s, p.judgeAutoDetect(s))
		case s.name() == "cpus":
			r.find(s, judgement{Obsolete, "Slurm replaced it with Cores. stepmgr does not choose CPUs by their nearness to a device."})
		case field == fieldCores:
			r.find(s, judgement{WithoutEffect, "stepmgr does not choose CPUs by their nearness to a device; give --cpuset for that."})
		case field == fieldLinks:
			r.find(s, judgement{WithoutEffect, "stepmgr does not choose devices by the links between them."})
		case field == fieldFlags:
			reportFlags(s, isGPU, r)
		default:
			r.find(s, outcome)
		}
	}
}

func reportFlags(s setting, isGPU bool, r *Result) {
	for flag := range strings.SplitSeq(s.value, ",") {
		if j, known := gresFlags[strings.ToLower(flag)]; known {
			if !isGPU && j.verdict == CarriedOver {
				j = judgement{WithoutEffect, "The line gives the pool no GPU for a variable to name."}
			}
			r.find(setting{s.Position, s.key, flag}, j)
		}
	}
}
