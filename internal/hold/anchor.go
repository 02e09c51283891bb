package hold

import (
	"strconv"
	"syscall"
	"unsafe"
)

// How the manager starts an anchor: it executes its own binary with
// AnchorVariable set and a socket as ControlFD, and sends EncodeSpec. It gets
// back an int32 for the anchor's pid and one for each task's, the last of which
// is a negative errno if a fork failed. One more byte then tells the anchor to
// stay; the end of the file tells it to exit. Tasks report on the same socket.
const (
	AnchorName     = "stepmgr-anchor"
	AnchorVariable = "_STEPMGR_ANCHOR"
	ControlFD      = 3
	// GateFD is the anchor's descriptor that releases its tasks when written to.
	// Any later manager can reach it through /proc.
	GateFD = 16
)

func init() {
	if _, isAnchor := syscall.Getenv(AnchorVariable); isAnchor {
		syscall.Exit(forkAnchor())
	}
}

// forkAnchor leaves a child with a single thread and no runtime: Go's own
// threads would count against the job's pids, and wake up inside its memory limit.
func forkAnchor() int {
	syscall.CloseOnExec(ControlFD)
	var length uint32
	if !readFull(ControlFD, unsafe.Slice((*byte)(unsafe.Pointer(&length)), 4)) {
		return exitNotRun
	}
	encoded := make([]byte, length)
	if !readFull(ControlFD, encoded) {
		return exitNotRun
	}
	p, err := newPlan(decodeSpec(string(encoded)), ControlFD)
	if err != nil || (len(p.ranks) > 0 && p.setEnv(nil) != nil) || p.fork(true) != 0 {
		return exitNotRun
	}
	return 0
}

// EncodeSpec writes a Spec for an anchor: its length, and then its fields, each
// ended by NUL. The Spec has either no tasks or a Detach.
func EncodeSpec(spec Spec) []byte {
	encoded := make([]byte, 4)
	text := func(texts ...string) {
		for _, t := range texts {
			encoded = append(append(encoded, t...), 0)
		}
	}
	number := func(numbers ...uint32) {
		for _, n := range numbers {
			text(strconv.FormatUint(uint64(n), 10))
		}
	}
	number(uint32(spec.Tasks))
	if spec.Tasks > 0 {
		d := spec.Detach
		number(uint32(len(spec.Argv)))
		text(spec.Argv...)
		number(uint32(len(spec.Env)))
		text(spec.Env...)
		text(strconv.FormatBool(d.SetIDs), d.Dir, d.Stdout, d.Stderr)
		number(d.UID, d.GID, d.Umask, uint32(len(d.Groups)))
		number(d.Groups...)
	}
	length := uint32(len(encoded) - 4)
	copy(encoded, unsafe.Slice((*byte)(unsafe.Pointer(&length)), 4))
	return encoded
}

// decodeSpec trusts its input, which only the manager writes.
func decodeSpec(encoded string) Spec {
	fields := split(encoded, 0)
	texts := func(count uint32) (taken []string) {
		taken, fields = fields[:count:count], fields[count:]
		return taken
	}
	text := func() string { return texts(1)[0] }
	number := func() uint32 {
		n, err := strconv.ParseUint(text(), 10, 32)
		if err != nil {
			panic(err)
		}
		return uint32(n)
	}
	spec := Spec{Tasks: int(number())}
	if spec.Tasks == 0 {
		return spec
	}
	spec.Argv = texts(number())
	spec.Env = texts(number())
	spec.Detach = &Detach{
		SetIDs: text() == "true", Dir: text(), Stdout: text(), Stderr: text(),
		UID: number(), GID: number(), Umask: number(),
	}
	for range number() {
		spec.Detach.Groups = append(spec.Detach.Groups, number())
	}
	return spec
}
