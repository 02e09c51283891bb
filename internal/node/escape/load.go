package escape

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const (
	// pinDir keeps the programs running while no manager runs. A release that changes the
	// layout of the maps must use new file names in it.
	pinDir = "/sys/fs/bpf/stepmgr"
	// maxProcesses bounds the number of processes that can be followed, in all steps
	// together.
	maxProcesses = 1 << 16
	ringBytes    = 1 << 20
)

// objects are the maps and the attached programs.
type objects struct {
	members, moves *ebpf.Map
	links          []link.Link
}

// loadPinned returns what an earlier manager has left. The programs stay attached by their pins.
func loadPinned() (o objects, err error) {
	// "moves" is pinned last, so it exists only if the earlier manager pinned everything.
	if o.moves, err = ebpf.LoadPinnedMap(filepath.Join(pinDir, "moves"), nil); err == nil {
		o.members, err = ebpf.LoadPinnedMap(filepath.Join(pinDir, "members"), nil)
	}
	if err != nil {
		o.close()
	}
	return o, err
}

// load loads the programs, and raises the limit on locked memory if necessary. Before Linux
// 5.11, maps and programs count against that limit. Package rlimit would do the same, but it
// probes the kernel whenever stepmgr starts.
func load(bootID string) (objects, error) {
	o, err := loadOnce(bootID)
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	if errors.Is(err, unix.EPERM) && unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unlimited) == nil {
		return loadOnce(bootID)
	}
	return o, err
}

func loadOnce(bootID string) (o objects, err error) {
	defer func() {
		if err != nil {
			o.close()
		}
	}()
	at, err := knownOffsets(bootID)
	if err != nil {
		return o, fmt.Errorf("read the kernel's types (CONFIG_DEBUG_INFO_BTF): %w", err)
	}
	if o.members, err = ebpf.NewMap(&ebpf.MapSpec{Name: "stepmgr_members", Type: ebpf.Hash, KeySize: 4, ValueSize: 8, MaxEntries: maxProcesses}); err != nil {
		return o, err
	} else if o.moves, err = ebpf.NewMap(&ebpf.MapSpec{Name: "stepmgr_moves", Type: ebpf.RingBuf, MaxEntries: ringBytes}); err != nil {
		return o, err
	}
	if err := o.members.Put(uint32(lostKey), uint64(0)); err != nil {
		return o, err
	}
	b := builder{at, o.members, o.moves}
	for tracepoint, instructions := range map[string]code{"sched_process_exit": b.onExit(), "task_newtask": b.onFork(), "cgroup_attach_task": b.onMove()} {
		attached, err := attach(tracepoint, instructions)
		if err != nil {
			return o, fmt.Errorf("attach a program to %s: %w", tracepoint, err)
		}
		o.links = append(o.links, attached)
	}
	return o, nil
}

func attach(tracepoint string, instructions code) (link.Link, error) {
	loaded, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "stepmgr_escape", Type: ebpf.RawTracepoint, Instructions: instructions, License: license})
	if err != nil {
		return nil, err
	}
	defer loaded.Close()
	return link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: loaded})
}

func (o objects) pin() error {
	if err := errors.Join(Unpin(), os.Mkdir(pinDir, 0o700)); err != nil {
		return err
	}
	for i, attached := range o.links {
		if err := attached.Pin(filepath.Join(pinDir, fmt.Sprint("program", i))); err != nil {
			return err
		}
	}
	if err := o.members.Pin(filepath.Join(pinDir, "members")); err != nil {
		return err
	}
	return o.moves.Pin(filepath.Join(pinDir, "moves"))
}

// Unpin removes the pins. The programs then end with the manager that has them open, or at
// once if there is none.
func Unpin() error { return os.RemoveAll(pinDir) }

func (o objects) close() {
	for _, attached := range o.links {
		attached.Close()
	}
	o.members.Close()
	o.moves.Close()
}
