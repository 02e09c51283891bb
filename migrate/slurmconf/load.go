package slurmconf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// These limit a file together with its includes. Without them, a chain of files that each
// include the next one twice would take exponential time.
const (
	maxSourceBytes = 4 << 20
	maxSourceFiles = 1000
)

// A source is a file with each Include replaced by the lines that it includes.
type source struct {
	path  string
	lines []line
	// files starts with the file itself.
	files []fs.FileInfo
	bytes int64
	// isSlurmConf selects the rules for slurm.conf, whose includes may use the cluster's name.
	isSlurmConf bool
	cluster     string
	// err is reported only once it is known that no other file includes this one.
	err error
}

// loadAll loads the files, and skips any that another of them already includes. That
// happens when the shell expands "slurm/*".
func loadAll(paths []string) ([]source, error) {
	var sources []source
	for _, path := range paths {
		s, err := load(path)
		if len(s.files) == 0 {
			return nil, err
		} else if s.describesCluster(err) {
			s, err = loadSlurmConf(path)
		}
		if s.err = err; len(s.files) == 0 {
			return nil, err
		}
		if !slices.ContainsFunc(sources, func(earlier source) bool { return hasFile(earlier.files, s.files[0]) }) {
			sources = slices.DeleteFunc(sources, func(earlier source) bool { return hasFile(s.files, earlier.files[0]) })
			sources = append(sources, s)
		}
	}
	for _, s := range sources {
		if s.err != nil {
			return nil, s.err
		}
	}
	return sources, nil
}

func load(path string) (source, error) {
	s := source{path: path}
	text, err := s.read(path, nil)
	if err != nil {
		return s, err
	}
	err = s.add(path, text, s.files[:1:1])
	return s, err
}

// add appends a file's lines. open holds that file and the chain of files that included it.
func (s *source) add(path, text string, open []fs.FileInfo) error {
	lines, err := splitLines(path, text)
	if err != nil {
		return err
	}
	// Check the format before following any Include, because a copied slurm.conf often
	// lacks its included files.
	if len(open) == 1 && !s.isSlurmConf {
		if err := refuseForeign(lines); err != nil {
			return err
		}
	}
	for _, l := range lines {
		name, isInclude, err := l.included()
		if err == nil && isInclude {
			name = s.includePath(path, name)
			if text, err = s.read(name, open); err == nil {
				if err := s.add(name, text, append(open, s.files[len(s.files)-1])); err != nil {
					return err
				}
				continue
			}
		}
		if err != nil && !s.isSlurmConf {
			return l.fault(err)
		} else if cluster, found := l.valueOf("ClusterName"); found {
			s.cluster = cluster
		}
		l.unread = err
		s.lines = append(s.lines, l)
	}
	return nil
}

func (s *source) read(path string, open []fs.FileInfo) (text string, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("read %.200s: %w", path, err)
		}
	}()
	// Check the file's type first. Opening a pipe blocks, and opening a device may have side effects.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return "", unreadable(err)
	case !info.Mode().IsRegular():
		return "", errors.New("it is not a regular file; name the files themselves, and save a pipe to a file first")
	case hasFile(open, info):
		return "", errors.New("it includes itself; remove this Include")
	case len(s.files) == maxSourceFiles:
		return "", fmt.Errorf("that makes more than %d included files; remove the repeated Include lines", maxSourceFiles)
	case info.Size() > maxSourceBytes-s.bytes:
		return "", fmt.Errorf("a file and its includes may have %d MiB at most; check that this is the right file", maxSourceBytes>>20)
	}
	s.files, s.bytes = append(s.files, info), s.bytes+info.Size()
	file, err := os.Open(path)
	if err != nil {
		return "", unreadable(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, info.Size()))
	if err != nil {
		return "", unreadable(err)
	}
	return decode(data), nil
}

func unreadable(err error) error {
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	}
	return fmt.Errorf("%w; correct the path, or put a readable copy there", err)
}

// beside resolves a name relative to the directory of file. It does not clean the result,
// because only the kernel can resolve ".." after a symbolic link correctly.
func beside(file, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	dir, _ := filepath.Split(file)
	return dir + name
}

func hasFile(files []fs.FileInfo, file fs.FileInfo) bool {
	return slices.ContainsFunc(files, func(other fs.FileInfo) bool { return os.SameFile(other, file) })
}
