// Package version holds the release's number.
package version

// Version is set by the linker.
var Version = "devel"
