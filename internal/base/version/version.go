// Package version holds the release's number.
package version

import (
	"runtime/debug"
	"strings"
)

// Version is set by the linker. If a build does not set it, as with "go install", it is
// the version that the go command recorded for the module.
var Version string

func init() {
	if Version == "" {
		info, _ := debug.ReadBuildInfo()
		Version = fromBuild(info)
	}
}

// fromBuild returns the module's version without the leading "v" of its tag, so that it
// matches the version of the distribution package.
func fromBuild(info *debug.BuildInfo) string {
	if info != nil {
		if number, known := strings.CutPrefix(info.Main.Version, "v"); known {
			return number
		}
	}
	return "devel"
}
