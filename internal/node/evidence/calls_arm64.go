package evidence

import "golang.org/x/sys/unix"

func architectureCalls() map[int]call {
	return map[int]call{
		unix.SYS_FSTAT:           {"fstat", onDescriptor},
		unix.SYS_SYNC_FILE_RANGE: {"sync_file_range", onDescriptor},
		unix.SYS_NEWFSTATAT:      {"newfstatat", onPathAt},
		unix.SYS_RENAMEAT:        {"renameat", onPathAt},
	}
}
