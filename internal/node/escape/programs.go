package escape

import (
	"math"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// license is that of the three programs in this file. The kernel lets a program read
// its structures only under a licence that is compatible with the GPL.
const license = "Dual BSD/GPL"

// A rawMove is what the programs write to the ring.
type rawMove struct {
	Step      StepID
	PID       uint32
	Hierarchy uint32
	Comm      [16]byte
	// Path is empty for a process that was born in another cgroup than its parent's.
	Path [368]byte
}

// A program's stack has a rawMove, and above it room for one word. These are offsets from its top.
const (
	scratchAt   = -8
	stepAt      = -408
	pidAt       = stepAt + 8
	hierarchyAt = pidAt + 4
	commAt      = hierarchyAt + 4
	pathAt      = commAt + 16
	pathSize    = scratchAt - pathAt
)

// lostKey is a key that no pid can have. Its entry in the table holds the last time at which
// the table or the ring buffer was full.
const lostKey = math.MaxInt32

// A builder writes the programs. Each keeps its tracepoint's arguments in R6, and a task in R7.
type builder struct {
	at             offsets
	members, moves *ebpf.Map
}

const arguments, task = asm.R6, asm.R7

type code = asm.Instructions

// program joins parts into a whole program. A part may jump to the label "done" to end it.
func program(parts ...code) code {
	return slices.Concat(code{asm.Mov.Reg(arguments, asm.R1)}, slices.Concat(parts...), code{asm.Mov.Imm(asm.R0, 0).WithSymbol("done"), asm.Return()})
}

func argument(to asm.Register, index int16) code {
	return code{asm.LoadMem(to, arguments, 8*index, asm.DWord)}
}

func stackAddress(to asm.Register, offset int32) code {
	return code{asm.Mov.Reg(to, asm.RFP), asm.Add.Imm(to, offset)}
}

// read copies a field of the kernel's structure at from to the stack.
func read(to, size int32, from asm.Register, offset int32) code {
	return append(stackAddress(asm.R1, to), asm.Mov.Imm(asm.R2, size), asm.Mov.Reg(asm.R3, from), asm.Add.Imm(asm.R3, offset), asm.FnProbeReadKernel.Call())
}

// follow replaces a pointer to a structure with a pointer that the structure holds.
func follow(pointer asm.Register, offset int32) code {
	return append(read(scratchAt, 8, pointer, offset), asm.LoadMem(pointer, asm.RFP, scratchAt, asm.DWord))
}

// useMembers calls a function of the map, with the pid on the stack as its key.
func (b builder) useMembers(function asm.BuiltinFunc) code {
	return append(stackAddress(asm.R2, pidAt), asm.LoadMapPtr(asm.R1, b.members.FD()), function.Call())
}

// findStep puts the step of that pid on the stack. If there is none, it jumps to a label.
func (b builder) findStep(otherwise string) code {
	return append(b.useMembers(asm.FnMapLookupElem),
		asm.JEq.Imm(asm.R0, 0, otherwise), asm.LoadMem(asm.R1, asm.R0, 0, asm.DWord), asm.StoreMem(asm.RFP, stepAt, asm.R1, asm.DWord))
}

func currentPID() code {
	return code{asm.FnGetCurrentPidTgid.Call(), asm.RSh.Imm(asm.R0, 32), asm.StoreMem(asm.RFP, pidAt, asm.R0, asm.Word)}
}

// report writes the first bytes of the rawMove on the stack to the ring, and ends the program.
func (b builder) report(end int32) code {
	whole := append(read(commAt, pathAt-commAt, task, b.at.Comm), stackAddress(asm.R2, stepAt)...)
	return append(whole, asm.LoadMapPtr(asm.R1, b.moves.FD()), asm.Mov.Imm(asm.R3, end-stepAt), asm.Mov.Imm(asm.R4, 0), asm.FnRingbufOutput.Call(),
		asm.JEq.Imm(asm.R0, 0, "done"), asm.Ja.Label("lost"))
}

// enter puts the pid on the stack into the table, with the step on the stack.
func (b builder) enter() code {
	return slices.Concat(stackAddress(asm.R3, stepAt), code{asm.Mov.Imm(asm.R4, int32(ebpf.UpdateAny))}, b.useMembers(asm.FnMapUpdateElem))
}

// noteLoss stores the current time under lostKey. It begins with the label "lost".
func (b builder) noteLoss() code {
	return append(code{
		asm.FnKtimeGetNs.Call().WithSymbol("lost"), asm.StoreMem(asm.RFP, stepAt, asm.R0, asm.DWord), asm.StoreImm(asm.RFP, pidAt, lostKey, asm.Word),
	}, b.enter()...)
}

// onFork is for task_newtask(task, flags). A new process belongs to its parent's step.
func (b builder) onFork() code {
	const flags, intoCgroupBit = asm.R8, 33 // CLONE_INTO_CGROUP
	return program(
		argument(task, 0), argument(flags, 1),
		code{asm.JSet.Imm(flags, unix.CLONE_THREAD, "done")},
		currentPID(), b.findStep("outsider"),
		read(pidAt, 4, task, b.at.TGID),
		b.enter(), code{asm.JNE.Imm(asm.R0, 0, "lost")},
		code{asm.RSh.Imm(flags, intoCgroupBit), asm.And.Imm(flags, 1), asm.JEq.Imm(flags, 0, "done"), asm.StoreImm(asm.RFP, hierarchyAt, 0, asm.Word)},
		b.report(pathAt), b.noteLoss(), code{asm.Ja.Label("done")},
		// The parent is in no step, so delete any old entry for the child's pid. --contain
		// kills by this table, and must never hit a process that has reused a pid.
		code{asm.Mov.Imm(asm.R0, 0).WithSymbol("outsider")}, read(pidAt, 4, task, b.at.TGID), b.useMembers(asm.FnMapDeleteElem))
}

// onExit is for sched_process_exit(task). It deletes a process from the table when its last
// thread exits.
func (b builder) onExit() code {
	return program(
		currentPID(), b.findStep("done"),
		argument(task, 0), follow(task, b.at.Signal), read(scratchAt, 4, task, b.at.Live),
		code{asm.LoadMem(asm.R0, asm.RFP, scratchAt, asm.Word), asm.JNE.Imm(asm.R0, 0, "done")},
		b.useMembers(asm.FnMapDeleteElem))
}

// onMove is for cgroup_attach_task(cgroup, path, task, threadgroup).
func (b builder) onMove() code {
	const root = asm.R8
	return program(
		argument(task, 2), read(pidAt, 4, task, b.at.TGID), b.findStep("done"),
		argument(root, 0), follow(root, b.at.Root), read(hierarchyAt, 4, root, b.at.HierarchyID),
		stackAddress(asm.R1, pathAt), code{asm.Mov.Imm(asm.R2, pathSize)}, argument(asm.R3, 1), code{asm.FnProbeReadKernelStr.Call()},
		b.report(scratchAt), b.noteLoss())
}
