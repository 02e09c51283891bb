package hold

import "syscall"

const (
	sysMemfdCreate = syscall.SYS_MEMFD_CREATE
	sysSetns       = syscall.SYS_SETNS
)
