package unified

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
)

// rulesPerFilter keeps a filter within the 4096 instructions of old kernels.
const rulesPerFilter = 400

// Deny implements cgroup.Controller with an eBPF filter. The filter belongs to
// the group: it outlives the caller, and filters on the groups above still apply.
func (g *Group) Deny(rules []cgroup.DeviceRule) error {
	group, err := g.openForFilters()
	if err != nil {
		return err
	}
	defer unix.Close(group)
	for some := range slices.Chunk(rules, rulesPerFilter) {
		program, err := load("stepmgr_deny", denyList(some))
		if err == nil {
			err = attach(group, program)
			program.Close()
		}
		if err != nil {
			return g.filterError("attach a device filter to", err)
		}
	}
	return nil
}

// openForFilters opens the group's directory, because bpf(2) identifies a cgroup by a
// descriptor.
func (g *Group) openForFilters() (int, error) {
	group, err := unix.Open(string(g.dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("open %s: %w", g.dir, err)
	}
	return group, nil
}

func (g *Group) filterError(action string, err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) || errors.Is(err, ebpf.ErrNotSupported) {
		return fmt.Errorf("a device filter is %w: it takes root's privileges and a kernel with CONFIG_CGROUP_BPF", cgroup.ErrUnsupported)
	}
	return fmt.Errorf("%s %s: %w", action, g.dir, err)
}

func attach(group int, program *ebpf.Program) error {
	// link.AttachCgroup would make a bpf_link, and the filter would then be detached when
	// this process exits.
	err := link.RawAttachProgram(link.RawAttachProgramOptions{Target: group, Program: program, Attach: ebpf.AttachCGroupDevice, Flags: unix.BPF_F_ALLOW_MULTI})
	if err != nil {
		return err
	}
	attached, err := link.QueryPrograms(link.QueryOptions{Target: group, Attach: ebpf.AttachCGroupDevice})
	if err == nil && len(attached.Programs) == 0 {
		return errors.New("the kernel lists none")
	}
	return err
}

func load(name string, code asm.Instructions) (*ebpf.Program, error) {
	spec := &ebpf.ProgramSpec{Name: name, Type: ebpf.CGroupDevice, Instructions: code, License: "Apache-2.0"}
	program, err := ebpf.NewProgram(spec)
	// Before Linux 5.11, all of a user's filters together count against the limit on locked
	// memory.
	if errors.Is(err, unix.EPERM) && unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: math.MaxUint64, Max: math.MaxUint64}) == nil {
		return ebpf.NewProgram(spec)
	}
	return program, err
}

// denyList builds a filter that refuses any access that overlaps a rule, as a v1 deny-list
// does. It allows all other accesses, which the ancestors' filters may still refuse.
func denyList(rules []cgroup.DeviceRule) asm.Instructions {
	const kind, access, major, minor = asm.R2, asm.R3, asm.R4, asm.R5
	// struct bpf_cgroup_dev_ctx has access<<16|kind, then major, then minor.
	code := asm.Instructions{
		asm.LoadMem(kind, asm.R1, 0, asm.Word),
		asm.Mov.Reg(access, kind),
		asm.And.Imm(kind, 0xffff),
		asm.RSh.Imm(access, 16),
		asm.LoadMem(major, asm.R1, 4, asm.Word),
		asm.LoadMem(minor, asm.R1, 8, asm.Word),
		// Pack the kind, major and minor into one number. Each rule then needs a single
		// comparison, so the verifier has only one path past it to check.
		asm.LSh.Imm(kind, 12),
		asm.Or.Reg(kind, major),
		asm.LSh.Imm(kind, 20),
		asm.Or.Reg(kind, minor),
	}
	const device, wanted = kind, asm.R0
	accessOf := map[int64]cgroup.DeviceAccess{}
	var devices []int64
	for _, rule := range rules {
		number := int64(unix.BPF_DEVCG_DEV_CHAR)
		if rule.Kind() == cgroup.BlockDevice {
			number = unix.BPF_DEVCG_DEV_BLOCK
		}
		if number = (number<<12|int64(rule.Major()))<<20 | int64(rule.Minor()); accessOf[number] == 0 {
			devices = append(devices, number)
		}
		accessOf[number] |= rule.Access()
	}
	for i, number := range devices {
		code = append(code,
			asm.LoadImm(wanted, number, asm.DWord).WithSymbol(fmt.Sprint("rule", i)),
			asm.JNE.Reg(device, wanted, fmt.Sprint("rule", i+1)),
			asm.And.Imm(access, int32(accessOf[number])),
			asm.Ja.Label("decide"))
	}
	return append(code,
		asm.Mov.Imm(access, 0).WithSymbol(fmt.Sprint("rule", len(devices))),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("decide"),
		asm.JEq.Imm(access, 0, "return"),
		asm.Mov.Imm(asm.R0, 0),
		asm.Return().WithSymbol("return"))
}
