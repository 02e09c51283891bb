// Package suite holds the black-box tests that run inside a guest, as root. They
// have the build tag "guest"; docs/testing.md tells how to run them.
package suite
