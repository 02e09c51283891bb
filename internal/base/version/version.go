// Package version holds the release's number.
package version

import (
	"runtime/debug"
	"strings"
)

// Version is set by the linker. In a build without that, as by "go install", it
// is the version that the go command recorded for the module.
var Version string

func init() {
	if Version == "" {
		info, _ := debug.ReadBuildInfo()
		Version = fromBuild(info)
	}
}

// fromBuild drops the tag's "v", which the number of a package does not have.
func fromBuild(info *debug.BuildInfo) string {
	if info != nil {
		if number, known := strings.CutPrefix(info.Main.Version, "v"); known {
			return number
		}
	}
	return "devel"
}
