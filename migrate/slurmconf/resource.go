package slurmconf

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/hostlist"
)

// What stepmgr.yaml takes.
const (
	maxEntryFiles = 1024
	maxPoolFiles  = 4096
	maxCount      = 1 << 56
	maxPathBytes  = 4095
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
	r := resource{name: rec.get(fieldName).value, kind: rec.get(fieldType).value, oneUnit: rec.has(fieldMultipleFiles)}
	// Slurm takes its own resources in any case, and stepmgr knows them in one.
	if lower := (resource{name: strings.ToLower(r.name)}); lower.name == gpu || lower.isShared() {
		r.name = lower.name
	}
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

func expandFiles(list string) ([]string, error) {
	files, err := hostlist.Expand(list, maxEntryFiles)
	if err != nil {
		return nil, err
	} else if len(files) == 0 {
		return nil, errors.New("it names no file; give a path such as /dev/nvidia0")
	}
	for i, file := range files {
		switch files[i] = path.Clean(file); {
		case !path.IsAbs(file):
			return nil, fmt.Errorf("%.80q is not an absolute path; write one such as /dev/nvidia0", file)
		case strings.ContainsAny(file, "*?"):
			return nil, fmt.Errorf("%.80q is a pattern, which Slurm does not expand; write a range such as /dev/nvidia[0-3]", file)
		case len(file) > maxPathBytes || !utf8.ValidString(file) || strings.ContainsFunc(file, isUnprintable):
			return nil, fmt.Errorf("%.80q is too long or has an unprintable character; retype it", file)
		case slices.Contains(files[:i], files[i]):
			return nil, fmt.Errorf("it lists %.80q twice; list each file once", file)
		}
	}
	return files, nil
}

func isUnprintable(r rune) bool { return !unicode.IsPrint(r) }
