package slurmconf

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// loadSlurmConf reads a slurm.conf with its includes. A copy often lacks some of them,
// so one that cannot be read stays among the lines, with the reason.
func loadSlurmConf(path string) (source, error) {
	s := source{path: path, isSlurmConf: true}
	text, err := s.read(path, nil)
	if err != nil {
		return s, err
	}
	err = s.add(path, text, s.files[:1:1])
	return s, err
}

// describesCluster reports whether a file that load has tried, with this error, is a slurm.conf.
// One that starts with an Include that is missing has only its name to say so.
func (s source) describesCluster(err error) bool {
	return errors.Is(err, errSlurmConf) || errors.Is(refuseForeign(s.lines), errSlurmConf) ||
		errors.Is(err, fs.ErrNotExist) && filepath.Base(s.path) == string(Slurm) && !slices.ContainsFunc(s.lines, line.isOurs)
}

// includePath returns the file that an Include names. For a slurm.conf, Slurm looks
// beside that file itself, even if the Include is in an included file.
func (s *source) includePath(from, name string) string {
	if !s.isSlurmConf {
		return beside(from, name)
	} else if s.cluster != "" {
		name = strings.ReplaceAll(name, "%c", strings.ToLower(s.cluster))
	}
	// In a copy of the directory, an absolute path still names the original.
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

// valueOf returns the value of a key that starts the line. It ignores the rest,
// since most lines of slurm.conf are none of stepmgr's business.
func (l line) valueOf(key string) (value string, found bool) {
	first, rest, found := strings.Cut(l.text, "=")
	if !found || !strings.EqualFold(strings.TrimSpace(first), key) {
		return "", false
	}
	value, _, err := cutValue(skipBlanks(rest))
	return value, err == nil
}
