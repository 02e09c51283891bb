package hold

// Package syscall lacks this number on amd64.
const sysMemfdCreate = 319
