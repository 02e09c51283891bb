package unified

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// userFilterName identifies the filters that DenyUsers has attached. Another process,
// perhaps of a later version, finds them by this name, so it must never change.
const userFilterName = "stepmgr_users"

// A UIDRange is the user ids from First to Last, both included.
type UIDRange struct{ First, Last uint32 }

// DenyUsers denies devices to those processes of the group whose real uid is in one of the
// ranges. It replaces the rules of any earlier call, even one made by another process. So a
// call without rules lifts them all. As with Deny, the filter outlives the caller.
func (g *Group) DenyUsers(users []UIDRange, rules []cgroup.DeviceRule) error {
	return g.compareUserFilters(users, rules, func(group int, missing, outdated []filter) error {
		// Attach the new filters before detaching the old ones, so that a device that stays
		// denied is never accessible in between.
		for _, f := range missing {
			if err := attach(group, f.program); err != nil {
				return g.filterError("attach a device filter to", err)
			}
		}
		for _, f := range outdated {
			err := link.RawDetachProgram(link.RawDetachProgramOptions{Target: group, Program: f.program, Attach: ebpf.AttachCGroupDevice})
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return g.filterError("detach a device filter from", err)
			}
		}
		return nil
	})
}

// DeniesUsers reports whether the group is as DenyUsers would leave it.
func (g *Group) DeniesUsers(users []UIDRange, rules []cgroup.DeviceRule) (same bool, err error) {
	err = g.compareUserFilters(users, rules, func(_ int, missing, outdated []filter) error {
		same = len(missing) == 0 && len(outdated) == 0
		return nil
	})
	return same, err
}

// A filter is a loaded program. Its tag is the kernel's hash of its instructions.
type filter struct {
	program   *ebpf.Program
	name, tag string
}

// compareUserFilters calls act with the filters that the group lacks, and with those
// that it should no longer have. They are open only during that call.
func (g *Group) compareUserFilters(users []UIDRange, rules []cgroup.DeviceRule, act func(group int, missing, outdated []filter) error) error {
	group, err := g.openForFilters()
	if err != nil {
		return err
	}
	defer unix.Close(group)
	attached, err := attachedFilters(group)
	defer closeFilters(attached)
	if err != nil {
		return g.filterError("list the device filters of", err)
	}
	wanted, err := loadUserFilters(users, rules)
	defer closeFilters(wanted)
	if err != nil {
		return g.filterError("load a device filter for", err)
	}
	var missing []filter
	outdated := slices.DeleteFunc(slices.Clone(attached), func(f filter) bool { return f.name != userFilterName })
	for _, f := range wanted {
		if at := slices.IndexFunc(outdated, func(old filter) bool { return old.tag == f.tag }); at >= 0 {
			outdated = slices.Delete(outdated, at, at+1)
		} else {
			missing = append(missing, f)
		}
	}
	return act(group, missing, outdated)
}

// attachedFilters opens the group's own device filters. The caller must close them even
// after an error.
func attachedFilters(group int) (filters []filter, err error) {
	found, err := link.QueryPrograms(link.QueryOptions{Target: group, Attach: ebpf.AttachCGroupDevice})
	if err != nil {
		return nil, err
	}
	for _, attached := range found.Programs {
		program, err := ebpf.NewProgramFromID(attached.ID)
		if errors.Is(err, fs.ErrNotExist) {
			continue // Its owner has just detached it.
		} else if err != nil {
			return filters, err
		} else if filters, err = appendFilter(filters, program); err != nil {
			return filters, err
		}
	}
	return filters, nil
}

// loadUserFilters loads as many filters as the rules need. The caller must close them even
// after an error.
func loadUserFilters(users []UIDRange, rules []cgroup.DeviceRule) (filters []filter, err error) {
	for some := range slices.Chunk(rules, rulesPerFilter) {
		program, err := load(userFilterName, append(allowOtherUsers(users), denyList(some)...))
		if err != nil {
			return filters, err
		} else if filters, err = appendFilter(filters, program); err != nil {
			return filters, err
		}
	}
	return filters, nil
}

// appendFilter takes ownership of the program, and closes it after an error.
func appendFilter(filters []filter, program *ebpf.Program) ([]filter, error) {
	info, err := program.Info()
	if err != nil {
		program.Close()
		return filters, err
	}
	return append(filters, filter{program, info.Name, info.Tag}), nil
}

func closeFilters(filters []filter) {
	for _, f := range filters {
		f.program.Close()
	}
}

// allowOtherUsers returns the first part of a filter. It allows everything to a process
// whose real uid is in none of the ranges. Other processes fall through to the instructions
// that follow.
func allowOtherUsers(users []UIDRange) asm.Instructions {
	const uid, bound, context = asm.R0, asm.R2, asm.R6
	code := asm.Instructions{
		asm.Mov.Reg(context, asm.R1),
		asm.FnGetCurrentUidGid.Call(),
		asm.Mov.Reg32(uid, uid), // The upper half is the gid.
	}
	for i, r := range users {
		// The bounds go through a register, since an immediate of 2^31 or more would be negative.
		code = append(code,
			asm.LoadImm(bound, int64(r.First), asm.DWord).WithSymbol(fmt.Sprint("range", i)),
			asm.JLT.Reg(uid, bound, fmt.Sprint("range", i+1)),
			asm.LoadImm(bound, int64(r.Last), asm.DWord),
			asm.JLE.Reg(uid, bound, "filtered"))
	}
	return append(code,
		asm.Mov.Imm(asm.R0, 1).WithSymbol(fmt.Sprint("range", len(users))),
		asm.Return(),
		asm.Mov.Reg(asm.R1, context).WithSymbol("filtered"))
}
