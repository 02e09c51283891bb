package evidence

import "golang.org/x/sys/unix"

func architectureCalls() map[int]call {
	return map[int]call{
		unix.SYS_FSTAT:           {"fstat", onDescriptor},
		unix.SYS_GETDENTS:        {"getdents", onDescriptor},
		unix.SYS_SYNC_FILE_RANGE: {"sync_file_range", onDescriptor},
		unix.SYS_NEWFSTATAT:      {"newfstatat", onPathAt},
		unix.SYS_RENAMEAT:        {"renameat", onPathAt},
		unix.SYS_OPEN:            {"open", onPath},
		unix.SYS_CREAT:           {"creat", onPath},
		unix.SYS_STAT:            {"stat", onPath},
		unix.SYS_LSTAT:           {"lstat", onPath},
		unix.SYS_ACCESS:          {"access", onPath},
		unix.SYS_MKDIR:           {"mkdir", onPath},
		unix.SYS_RMDIR:           {"rmdir", onPath},
		unix.SYS_UNLINK:          {"unlink", onPath},
		unix.SYS_RENAME:          {"rename", onPath},
		unix.SYS_LINK:            {"link", onPath},
		unix.SYS_READLINK:        {"readlink", onPath},
		unix.SYS_CHMOD:           {"chmod", onPath},
		unix.SYS_CHOWN:           {"chown", onPath},
		unix.SYS_LCHOWN:          {"lchown", onPath},
		unix.SYS_SYMLINK:         {"symlink", onLink},
	}
}
