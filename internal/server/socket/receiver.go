package socket

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// mostClosing bounds the number of threads that are closing a file that a client has sent.
// Closing can block for ever if the file is on the client's own FUSE mount. Beyond the
// bound, no more descriptors are received.
const mostClosing = 64

var closing atomic.Int32

// A receiver reads a connection, and keeps one Unix socket that is sent as ancillary data.
type receiver struct {
	conn   *net.UnixConn
	socket *os.File
}

func (r *receiver) Read(buffer []byte) (n int, err error) {
	raw, err := r.conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	errWait := raw.Read(func(fd uintptr) bool {
		// Leave room for at most one descriptor. The kernel drops any others, and does not
		// wait for them to close.
		rights, length := make([]byte, unix.CmsgLen(4)), 0
		if r.socket != nil || closing.Load() >= mostClosing {
			rights = nil
		}
		if n, length, _, _, err = unix.Recvmsg(int(fd), buffer, rights, unix.MSG_CMSG_CLOEXEC); err == nil {
			r.take(rights[:length])
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if err = cmp.Or(errWait, err); err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (r *receiver) take(rights []byte) {
	messages, _ := unix.ParseSocketControlMessage(rights) // The kernel has written them.
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_UNIX {
				r.socket = os.NewFile(uintptr(fd), "relay")
				continue
			}
			closing.Add(1)
			unix.Close(fd)
			closing.Add(-1)
		}
	}
}
