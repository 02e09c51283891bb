package escape

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf/btf"

	"github.com/stepmgr/stepmgr/internal/base/paths"
)

// offsets say where this kernel keeps the fields that the programs read.
type offsets struct{ TGID, Comm, Signal, Live, Root, HierarchyID int32 }

// knownOffsets is readOffsets with a cache that lasts for one boot. Reading the kernel's
// types takes a third as long as all the rest of a manager's start. A command would wait for
// that each time that it starts a manager on demand.
func knownOffsets(bootID string) (offsets, error) {
	var noted struct {
		BootID  string
		Offsets offsets
	}
	file := filepath.Join(paths.System().Runtime, "kernel-offsets")
	if text, err := os.ReadFile(file); err == nil && json.Unmarshal(text, &noted) == nil && noted.BootID == bootID {
		return noted.Offsets, nil
	}
	at, err := readOffsets()
	if err == nil {
		noted.BootID, noted.Offsets = bootID, at
		text, _ := json.Marshal(noted)      // It has only text and numbers.
		_ = os.WriteFile(file, text, 0o600) // Without it, the next manager reads them again.
	}
	return at, err
}

func readOffsets() (at offsets, err error) {
	types, err := btf.LoadKernelSpec()
	if err != nil {
		return at, err
	}
	for _, field := range []struct {
		offset     *int32
		kind, name string
	}{
		{&at.TGID, "task_struct", "tgid"}, {&at.Comm, "task_struct", "comm"}, {&at.Signal, "task_struct", "signal"},
		{&at.Live, "signal_struct", "live"}, {&at.Root, "cgroup", "root"}, {&at.HierarchyID, "cgroup_root", "hierarchy_id"},
	} {
		var kind *btf.Struct
		if err := types.TypeByName(field.kind, &kind); err != nil {
			return at, err
		}
		if *field.offset = offsetOf(kind, field.name); *field.offset < 0 {
			return at, fmt.Errorf("the kernel's %s has no field %s", field.kind, field.name)
		}
	}
	return at, nil
}

// offsetOf returns the offset of a field, or -1 if there is none. It also searches anonymous
// structures, which some kernels use to randomise the order of fields.
func offsetOf(kind *btf.Struct, name string) int32 {
	for _, member := range kind.Members {
		if member.Name == name {
			return int32(member.Offset.Bytes())
		} else if inner, isStruct := member.Type.(*btf.Struct); isStruct && member.Name == "" && offsetOf(inner, name) >= 0 {
			return int32(member.Offset.Bytes()) + offsetOf(inner, name)
		}
	}
	return -1
}
