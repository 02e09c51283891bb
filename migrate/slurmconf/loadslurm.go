package slurmconf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// loadSlurmConf reads a slurm.conf with its includes. A copied slurm.conf often lacks some
// of them, so an Include that cannot be read is not an error. It stays among the lines,
// with the reason in line.unread.
func loadSlurmConf(path string) (source, error) {
	s := source{path: path, isSlurmConf: true}
	text, err := s.read(path, nil)
	if err != nil {
		return s, err
	}
	err = s.add(path, text, s.files[:1:1])
	return s, err
}

// describesCluster reports whether a file is a slurm.conf, given the error with which load
// returned it. A slurm.conf that starts with an Include of a missing file can be
// recognised only by its name.
func (s source) describesCluster(err error) bool {
	return errors.Is(err, errSlurmConf) || errors.Is(refuseForeign(s.lines), errSlurmConf) ||
		errors.Is(err, fs.ErrNotExist) && filepath.Base(s.path) == string(Slurm) && !slices.ContainsFunc(s.lines, line.isOurs)
}

// includePath returns the file that an Include names. In a slurm.conf, Slurm resolves the
// name relative to the top-level file, even if the Include is in an included file.
func (s *source) includePath(from, name string) string {
	if !s.isSlurmConf {
		return beside(from, name)
	} else if s.cluster != "" {
		name = strings.ReplaceAll(name, "%c", strings.ToLower(s.cluster))
	}
	// In a copy of Slurm's directory, an absolute path still points to the original
	// location. If that is missing, look for the end of the path in the copy.
	if filepath.IsAbs(name) && isMissing(name) {
		for rest, more := name, true; more; {
			if _, rest, more = strings.Cut(rest, "/"); rest != "" && !isMissing(beside(s.path, rest)) {
				return beside(s.path, rest)
			}
		}
	}
	return beside(s.path, name)
}

func isMissing(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// valueOf returns the value of a key that starts the line. It does not parse the rest of
// the line, since stepmgr needs very little of slurm.conf.
func (l line) valueOf(key string) (value string, found bool) {
	first, rest, found := strings.Cut(l.text, "=")
	if !found || !strings.EqualFold(strings.TrimSpace(first), key) {
		return "", false
	}
	value, _, err := cutValue(skipBlanks(rest))
	return value, err == nil
}
