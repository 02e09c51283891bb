package socket

import (
	"cmp"
	"net"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/server/manager"
)

// peer asks the kernel who has connected.
func peer(conn *net.UnixConn) (caller manager.Caller, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return caller, err
	}
	errControl := raw.Control(func(fd uintptr) {
		var credentials *unix.Ucred
		if credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil {
			return
		}
		caller = manager.Caller{UID: credentials.Uid, PID: int(credentials.Pid)}
		if groups, known := peerGroups(fd); known {
			caller.Groups = slices.Concat(groups, []uint32{credentials.Gid})
		}
	})
	return caller, cmp.Or(errControl, err)
}

// peerGroups returns the peer's supplementary groups. It fails if there are very many, or on
// an old kernel. The manager then asks NSS.
func peerGroups(fd uintptr) ([]uint32, bool) {
	groups := make([]uint32, 256)
	size := uint32(4 * len(groups))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
		uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return nil, false
	}
	return groups[:size/4], true
}
