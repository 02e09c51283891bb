package plan

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/migrate"
)

// facts are all that a plan is made from.
type facts struct {
	layout migrate.Layout
	// root is the node's files, for configuration and the kernel's own description.
	root fs.FS
	// onV1 are the controllers that are bound to a v1 hierarchy, mounted or not.
	onV1    []string
	foreign []foreignTree
	// The versions are as the programs print them, and empty if they do not run.
	systemd, slurm, docker string
}

// A foreignTree is a top-level v1 cgroup that neither systemd nor stepmgr made.
type foreignTree struct {
	name        string
	hierarchies []string
	processes   int
	// sample names the first few processes.
	sample []string
}

// read is empty for a file that is missing or unreadable.
func (f facts) read(file string) string {
	text, _ := fs.ReadFile(f.root, file[1:])
	return strings.TrimPrefix(string(text), "\ufeff")
}

// find lists the files that match any of the patterns.
func (f facts) find(patterns ...string) (files []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(f.root, pattern[1:])
		for _, match := range matches {
			files = append(files, "/"+match)
		}
	}
	return files
}

// first is empty if no file matches.
func (f facts) first(patterns ...string) string {
	if files := f.find(patterns...); len(files) > 0 {
		return files[0]
	}
	return ""
}

func (f facts) has(patterns ...string) bool { return f.first(patterns...) != "" }

func (f facts) hasProgram(name string) bool {
	return f.has("/usr/sbin/"+name, "/usr/bin/"+name, "/sbin/"+name, "/bin/"+name)
}

// lines returns a file's lines without comments and the space around them.
func (f facts) lines(file string) (lines []string) {
	for line := range strings.Lines(f.read(file)) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// setting returns the last value of a key in a file of KEY=VALUE lines.
func (f facts) setting(file, key string) (value string) {
	for _, line := range f.lines(file) {
		if name, rest, _ := strings.Cut(line, "="); strings.EqualFold(strings.TrimSpace(name), key) {
			value = strings.Trim(rest, " \t\"")
		}
	}
	return value
}

func (f facts) release() string { return strings.TrimSpace(f.read("/proc/sys/kernel/osrelease")) }

func (f facts) kernelHas(option string) bool {
	config := f.first("/boot/config-"+f.release(), path.Join("/lib/modules", f.release(), "config"))
	return config != "" && f.setting(config, option) == "y"
}

// psiOff reports whether pressure accounting is built but not running. Older
// kernels then have its files, and refuse to read them.
func (f facts) psiOff() bool {
	const probe = "/proc/pressure/memory"
	return f.read(probe) == "" && (f.has(probe) || f.kernelHas("CONFIG_PSI"))
}

func (f facts) systemdBooted() bool { return f.has("/run/systemd/system") }

func (f facts) inContainer() bool {
	// Only the true root lacks cgroup.type, so a mount that has it is namespaced.
	partial := func(h migrate.Hierarchy) bool {
		return h.Mounts[0].Root != "/" || f.has(path.Join(h.Mounts[0].Point, "cgroup.type"))
	}
	return f.has("/run/systemd/container", "/run/.containerenv", "/.dockerenv", "/.singularity.d") ||
		slices.ContainsFunc(f.layout.Hierarchies, partial)
}
