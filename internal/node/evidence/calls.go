package evidence

import (
	"maps"

	"golang.org/x/sys/unix"
)

// An operand says which arguments of a system call name its file.
type operand int

const (
	onNothing        operand = iota
	onDescriptor             // (fd, …)
	onTwoDescriptors         // Either descriptor may be the one that blocks.
	onPath                   // (path, …)
	onPathAt                 // (directory, path, …)
	onLink                   // (target, path)
	onLinkAt                 // (target, directory, path)
)

type call struct {
	name    string
	operand operand
}

// calls lists the system calls that commonly wait for storage, by number.
func calls() map[int]call {
	all := map[int]call{
		unix.SYS_READ:            {"read", onDescriptor},
		unix.SYS_WRITE:           {"write", onDescriptor},
		unix.SYS_PREAD64:         {"pread64", onDescriptor},
		unix.SYS_PWRITE64:        {"pwrite64", onDescriptor},
		unix.SYS_READV:           {"readv", onDescriptor},
		unix.SYS_WRITEV:          {"writev", onDescriptor},
		unix.SYS_PREADV:          {"preadv", onDescriptor},
		unix.SYS_PWRITEV:         {"pwritev", onDescriptor},
		unix.SYS_PREADV2:         {"preadv2", onDescriptor},
		unix.SYS_PWRITEV2:        {"pwritev2", onDescriptor},
		unix.SYS_CLOSE:           {"close", onDescriptor},
		unix.SYS_FSYNC:           {"fsync", onDescriptor},
		unix.SYS_FDATASYNC:       {"fdatasync", onDescriptor},
		unix.SYS_SYNCFS:          {"syncfs", onDescriptor},
		unix.SYS_FTRUNCATE:       {"ftruncate", onDescriptor},
		unix.SYS_FALLOCATE:       {"fallocate", onDescriptor},
		unix.SYS_FCHMOD:          {"fchmod", onDescriptor},
		unix.SYS_FCHOWN:          {"fchown", onDescriptor},
		unix.SYS_FCHDIR:          {"fchdir", onDescriptor},
		unix.SYS_FSTATFS:         {"fstatfs", onDescriptor},
		unix.SYS_FLOCK:           {"flock", onDescriptor},
		unix.SYS_FCNTL:           {"fcntl", onDescriptor},
		unix.SYS_IOCTL:           {"ioctl", onDescriptor},
		unix.SYS_LSEEK:           {"lseek", onDescriptor},
		unix.SYS_GETDENTS64:      {"getdents64", onDescriptor},
		unix.SYS_FGETXATTR:       {"fgetxattr", onDescriptor},
		unix.SYS_FSETXATTR:       {"fsetxattr", onDescriptor},
		unix.SYS_SENDFILE:        {"sendfile", onTwoDescriptors},
		unix.SYS_SPLICE:          {"splice", onTwoDescriptors},
		unix.SYS_COPY_FILE_RANGE: {"copy_file_range", onTwoDescriptors},
		unix.SYS_OPENAT:          {"openat", onPathAt},
		unix.SYS_OPENAT2:         {"openat2", onPathAt},
		unix.SYS_MKDIRAT:         {"mkdirat", onPathAt},
		unix.SYS_MKNODAT:         {"mknodat", onPathAt},
		unix.SYS_UNLINKAT:        {"unlinkat", onPathAt},
		unix.SYS_RENAMEAT2:       {"renameat2", onPathAt},
		unix.SYS_LINKAT:          {"linkat", onPathAt},
		unix.SYS_READLINKAT:      {"readlinkat", onPathAt},
		unix.SYS_FACCESSAT:       {"faccessat", onPathAt},
		unix.SYS_FACCESSAT2:      {"faccessat2", onPathAt},
		unix.SYS_FCHMODAT:        {"fchmodat", onPathAt},
		unix.SYS_FCHOWNAT:        {"fchownat", onPathAt},
		unix.SYS_UTIMENSAT:       {"utimensat", onPathAt},
		unix.SYS_STATX:           {"statx", onPathAt},
		unix.SYS_EXECVEAT:        {"execveat", onPathAt},
		unix.SYS_SYMLINKAT:       {"symlinkat", onLinkAt},
		unix.SYS_EXECVE:          {"execve", onPath},
		unix.SYS_CHDIR:           {"chdir", onPath},
		unix.SYS_TRUNCATE:        {"truncate", onPath},
		unix.SYS_STATFS:          {"statfs", onPath},
		unix.SYS_GETXATTR:        {"getxattr", onPath},
		unix.SYS_LGETXATTR:       {"lgetxattr", onPath},
		unix.SYS_SETXATTR:        {"setxattr", onPath},
		unix.SYS_LISTXATTR:       {"listxattr", onPath},
		unix.SYS_UMOUNT2:         {"umount2", onPath},
		unix.SYS_SYNC:            {"sync", onNothing},
		unix.SYS_MSYNC:           {"msync", onNothing},
		unix.SYS_MUNMAP:          {"munmap", onNothing},
		unix.SYS_MADVISE:         {"madvise", onNothing},
		unix.SYS_MOUNT:           {"mount", onNothing},
		unix.SYS_IO_SUBMIT:       {"io_submit", onNothing},
		unix.SYS_IO_GETEVENTS:    {"io_getevents", onNothing},
		unix.SYS_IO_DESTROY:      {"io_destroy", onNothing},
		unix.SYS_IO_URING_ENTER:  {"io_uring_enter", onNothing},
		unix.SYS_EXIT:            {"exit", onNothing},
		unix.SYS_EXIT_GROUP:      {"exit_group", onNothing},
	}
	maps.Copy(all, architectureCalls())
	return all
}
