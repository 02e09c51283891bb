package bench

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
)

func expectWork(t *testing.T, trace string, want work) {
	t.Helper()
	if have, err := countWork(parseTrace(trace)); err != nil || have != want {
		t.Errorf("have %+v and %v, want %+v", have, err, want)
	}
}

func TestCountsOfAManager(t *testing.T) {
	expectWork(t, `10    openat(AT_FDCWD</>, "/run/stepmgr/steps/K.json.new", O_WRONLY|O_CREAT, 0600 <unfinished ...>
11    mkdirat(AT_FDCWD</>, "/sys/fs/cgroup/a", 0755) = -1 EEXIST (File exists)
10    <... openat resumed>)             = 4</run/stepmgr/steps/K.json.new>
10    write(4</run/stepmgr/steps/K.json.new>, "{\"a\":\") = -1\"}", 14) = 14
11    write(5</sys/fs/cgroup/a/cgroup.procs>, "77", 2 <unfinished ...>
10    write(6</sys/fs/cgroup/b/cgroup.procs>, "77", 2) = -1 ESRCH (No such process)
11    <... write resumed>)              = 2
11    write(5</sys/fs/cgroup/cpu/a/tasks>, "77", 2) = 2
11    read(5</sys/fs/cgroup/a/cgroup.procs>, "77\n", 512) = 3
11    clone(child_stack=0x1, flags=CLONE_VM|CLONE_THREAD) = 13
12    clone3({flags=CLONE_PIDFD, exit_signal=SIGCHLD}, 88) = 77
12    futex(0x1, FUTEX_WAKE_PRIVATE, 1) = 1
12    write(3<anon_inode:[eventfd]>, "\x01\x00\x00\x00\x00\x00\x00\x00", 8) = 8
12    --- SIGURG {si_signo=SIGURG, si_code=SI_TKILL} ---
77    +++ killed by SIGKILL +++
12    read(7<socket:[1]>,  <detached ...>
`, work{calls: 9, opens: 1, mkdirs: 1, processes: 1, saves: 1, moves: 2})
}

func TestCountsOfAClient(t *testing.T) {
	expectWork(t, `20 execve("/bin/stepmgr", ["stepmgr", "run", "true"], 0x1 /* 9 vars */) = 0
20 connect(8<socket:[1]>, {sa_family=AF_UNIX, sun_path="/run/stepmgr/stepmgr.sock"}, 28) = 0
20 write(8<socket:[1]>, " ", 1) = 1
20 read(8<socket:[1]>, 0x1, 512) = -1 EAGAIN (Resource temporarily unavailable)
20 write(8<socket:[1]>, "{}\n", 3) = 3
20 read(8<socket:[1]>, "{", 1) = 1
20 read(8<socket:[1]>, "}\n", 512) = 2
20 write(8<socket:[1]>, "{}\n", 3) = 3
20 read(8<socket:[1]>, "{}\n", 512) = 3
20 write(9<socket:[2]>, "?", 1) = 1
20 read(9<socket:[2]>, "!", 1) = 1
21 execve("/usr/local/bin/true", ["true"], 0x1 /* 9 vars */) = -1 ENOENT (No such file or directory)
21 execve("/usr/bin/true", ["true"], 0x1 /* 9 vars */) = 0
21 openat(AT_FDCWD</>, "/etc/ld.so.cache", O_RDONLY) = 3</etc/ld.so.cache>
`, work{calls: 13, roundTrips: 2})
}

// traced returns a message as strace prints its bytes.
func traced(t *testing.T, kind dbus.Type, iface string) string {
	message := dbus.Message{Type: kind, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath: dbus.MakeVariant(dbus.ObjectPath("/")), dbus.FieldMember: dbus.MakeVariant("Member"), dbus.FieldReplySerial: dbus.MakeVariant(uint32(1)),
		dbus.FieldInterface: dbus.MakeVariant(iface), dbus.FieldDestination: dbus.MakeVariant(iface),
	}}
	var data bytes.Buffer
	must(t, message.EncodeTo(&data, binary.LittleEndian))
	var text strings.Builder
	for _, b := range data.Bytes() {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	return text.String()
}

func TestCountsOfMessagesFromSystemd(t *testing.T) {
	const systemd, other = "org.freedesktop.systemd1", "org.freedesktop.login1"
	signal := traced(t, dbus.TypeSignal, systemd)
	line := func(name, socket, data string) string {
		return fmt.Sprintf("30 %s(7<socket:[%s]>, \"%s\", 99) = 99\n", name, socket, data)
	}
	expectWork(t, line("read", "1", signal)+
		line("write", "1", traced(t, dbus.TypeMethodCall, systemd))+
		// A read can hold several messages, and end within one.
		line("read", "1", signal+traced(t, dbus.TypeMethodReply, systemd)+signal[:40])+
		line("write", "2", traced(t, dbus.TypeMethodCall, other))+
		line("read", "2", traced(t, dbus.TypeSignal, other))+
		line("read", "1", signal[40:]),
		work{calls: 6, systemdCalls: 1, systemdSignals: 3})
}
