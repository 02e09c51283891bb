package plan

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/migrate"
)

// facts are everything that is known about the node. A plan depends on nothing else.
type facts struct {
	layout migrate.Layout
	// root is the node's filesystem, including /proc and /sys.
	root fs.FS
	// onV1 are the controllers that are bound to a v1 hierarchy, mounted or not.
	onV1    []string
	foreign []foreignTree
	// Each version is the line that the program prints, or empty if it could not be run.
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

// read returns a file's text, or "" if the file is missing or unreadable.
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

// first returns the first file that matches any of the patterns, or "".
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

// psiOff reports whether the kernel has pressure accounting, but has it turned off. Older
// kernels then still have its files, but reading them fails.
func (f facts) psiOff() bool {
	const probe = "/proc/pressure/memory"
	return f.read(probe) == "" && (f.has(probe) || f.kernelHas("CONFIG_PSI"))
}

func (f facts) systemdBooted() bool { return f.has("/run/systemd/system") }

func (f facts) inContainer() bool {
	// Only the real root cgroup lacks cgroup.type, so a mount that has the file is in a
	// cgroup namespace.
	partial := func(h migrate.Hierarchy) bool {
		return h.Mounts[0].Root != "/" || f.has(path.Join(h.Mounts[0].Point, "cgroup.type"))
	}
	return f.has("/run/systemd/container", "/run/.containerenv", "/.dockerenv", "/.singularity.d") ||
		slices.ContainsFunc(f.layout.Hierarchies, partial)
}
