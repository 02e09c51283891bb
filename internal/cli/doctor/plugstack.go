package doctor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const pluginFile = "spank_stepmgr.so"

// loadsPlugin reports whether a plugstack.conf, or a file that it includes, names
// stepmgr's plugin. seen holds the files that were already read, which stops a loop of
// includes. A missing file counts as empty, as it does in Slurm.
func loadsPlugin(path string, seen map[string]bool) bool {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil || seen[resolved] {
		return false
	}
	seen[resolved] = true
	// Opening a named pipe would block, and a check that times out makes Slurm drain the node.
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch name := words[1]; words[0] {
		case "required", "optional":
			if filepath.Base(name) == pluginFile {
				return true
			}
		case "include":
			if !filepath.IsAbs(name) {
				name = filepath.Join(filepath.Dir(path), name)
			}
			if slices.ContainsFunc(globVisible(name), func(file string) bool { return loadsPlugin(file, seen) }) {
				return true
			}
		}
	}
	return false
}

// globVisible expands a pattern as glob(3) does, where wildcards do not match a leading dot.
func globVisible(pattern string) []string {
	files, _ := filepath.Glob(pattern)
	hidden := func(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }
	return slices.DeleteFunc(files, func(file string) bool { return hidden(file) && !hidden(pattern) })
}
