// Package native holds the benchmarks that run on the host itself, with direct
// placement and a manager of their own. They need the build tag native, and root.
// See docs/performance.md.
package native
