//go:build !failpoints

// Package failpoint lets tests kill the manager at an exact stage of its work.
// Without the build tag "failpoints", which no release has, it does nothing.
package failpoint

// Reach marks a stage.
func Reach(string) {}
