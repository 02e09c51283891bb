package hold

import (
	"syscall"
	"unsafe"
)

// Attributes are the parts of a process's state that only the process itself can set. A
// launcher sets them on itself, and its anchors and their tasks inherit them.
type Attributes struct {
	// DroppedCapabilities has bit n set if capability n is to leave the bounding set.
	DroppedCapabilities uint64
	// IgnoredSignals has bit n-1 set if signal n is to be ignored.
	IgnoredSignals uint64
	Personality    uint32
	MemoryPolicy   MemoryPolicy
	NoNewPrivs     bool
	NoHugePages    bool
}

// A MemoryPolicy holds the arguments of set_mempolicy(2).
type MemoryPolicy struct {
	Mode  uint32
	Nodes [16]uint64
}

// Encode returns what a launcher expects as its first message.
func (a Attributes) Encode() []byte { return bytesOf(&a) }

// takeOn sets the attributes on the calling thread. It reports no failure, because the
// manager reads back what the tasks have inherited.
func (a *Attributes) takeOn() {
	const setNoNewPrivs, setNoHugePages = 38, 41 // PR_SET_NO_NEW_PRIVS, PR_SET_THP_DISABLE
	for capability := range uintptr(64) {
		if a.DroppedCapabilities&(1<<capability) != 0 {
			must(syscall.SYS_PRCTL, syscall.PR_CAPBSET_DROP, capability, 0, 0)
		}
	}
	if a.NoNewPrivs {
		must(syscall.SYS_PRCTL, setNoNewPrivs, 1, 0, 0)
	}
	if a.NoHugePages {
		must(syscall.SYS_PRCTL, setNoHugePages, 1, 0, 0)
	}
	must(syscall.SYS_PERSONALITY, uintptr(a.Personality), 0, 0, 0)
	nodes := &a.MemoryPolicy.Nodes
	_, _, _ = syscall.RawSyscall(syscall.SYS_SET_MEMPOLICY, uintptr(a.MemoryPolicy.Mode), uintptr(unsafe.Pointer(nodes)), uintptr(64*len(nodes)+1))
	for sig := uintptr(1); sig <= lastSignal; sig++ {
		var have, want [4]uint64
		if a.IgnoredSignals&(1<<(sig-1)) != 0 {
			want[0] = ignoreSignal
		}
		_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, sig, 0, uintptr(unsafe.Pointer(&have)), signalSetSize, 0, 0)
		// This also resets the signals that the manager's own parent made it ignore, which the
		// tasks must not inherit.
		if (have[0] == ignoreSignal) != (want[0] == ignoreSignal) {
			_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, sig, uintptr(unsafe.Pointer(&want)), 0, signalSetSize, 0, 0)
		}
	}
}
