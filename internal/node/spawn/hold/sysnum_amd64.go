package hold

// Package syscall lacks these numbers on amd64.
const (
	sysMemfdCreate = 319
	sysSetns       = 308
)
