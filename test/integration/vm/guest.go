// Package vm runs Debian guests under QEMU with systemd as PID 1.
//
// The first [Start] of a guest builds its root image, boots it and saves a
// snapshot in [CacheDir]. Every Start restores a private copy of that
// snapshot, so machines share no writable state.
package vm

import (
	"fmt"
	"strings"
)

// Mode is a cgroup layout.
type Mode string

// The layouts that systemd can set up.
const (
	Unified Mode = "unified" // v2 alone
	Hybrid  Mode = "hybrid"  // v1 controllers, and v2 without controllers
	Legacy  Mode = "legacy"  // v1 alone
)

// Features that a guest may lack.
const (
	Cgroup2         = "cgroup2"           // a mounted v2 hierarchy
	CgroupKill      = "cgroup.kill"       // Linux 5.14, v2
	MemoryPeak      = "memory.peak"       // Linux 5.19, v2 memory controller
	UserLimits      = "user-limits"       // v1 gives user managers no controllers
	MemoryPressure  = "memory-pressure"   // PSI with the v2 memory controller
	MakeAndParallel = "make-and-parallel" // make and GNU parallel, which only the image of trixie has
)

// Guest describes a system to test on.
type Guest struct {
	Name  string
	Suite string // Debian release; guests of one release share a root image
	Mode  Mode
	Lacks []string
	// KernelArgs select the cgroup layout. They follow the arguments that
	// every guest needs to boot.
	KernelArgs string
	// Slurm gives the guest an image of its own that also has Debian's Slurm,
	// not configured.
	Slurm bool
	// Accounting adds Slurm's accounting daemon and its database, without which sacct has nothing to tell.
	Accounting bool
	// Clients gives the guest an image of its own that also has Debian's
	// Snakemake, what the other clients import, and no Slurm.
	Clients bool
	// Containers gives the guest an image of its own that also has podman, runc, tmux and sudo.
	Containers bool
	// Linked gives the guest a second network card, eth1, for [Link].
	Linked bool
	// ARM64 makes the guest an arm64 machine, with a smaller image of its own.
	ARM64 bool
}

const (
	hybridArgs = "systemd.unified_cgroup_hierarchy=0"
	legacyArgs = hybridArgs + " systemd.legacy_systemd_cgroup_controller=1"
)

// The declared guests.
var (
	Trixie = Guest{Name: "trixie", Suite: "trixie", Mode: Unified}

	BookwormHybrid = Guest{
		Name: "bookworm-hybrid", Suite: "bookworm", Mode: Hybrid,
		Lacks:      []string{MemoryPeak, UserLimits, MemoryPressure, MakeAndParallel},
		KernelArgs: hybridArgs,
	}
	BookwormLegacy = Guest{
		Name: "bookworm-legacy", Suite: "bookworm", Mode: Legacy,
		Lacks:      []string{Cgroup2, CgroupKill, MemoryPeak, UserLimits, MemoryPressure, MakeAndParallel},
		KernelArgs: legacyArgs,
	}
	Bullseye = Guest{
		Name: "bullseye", Suite: "bullseye", Mode: Unified,
		Lacks: []string{CgroupKill, MemoryPeak, MakeAndParallel},
	}
	BullseyeComount = Guest{
		Name: "bullseye-comount", Suite: "bullseye", Mode: Legacy,
		Lacks:      []string{Cgroup2, CgroupKill, MemoryPeak, UserLimits, MemoryPressure, MakeAndParallel},
		KernelArgs: legacyArgs + " init=/usr/local/sbin/comount-init",
	}

	Guests = []Guest{Trixie, BookwormHybrid, BookwormLegacy, Bullseye, BullseyeComount}
)

// The guests with Slurm. They are not in Guests, since the suite has no use for them.
var (
	SlurmUnified = Guest{Name: "slurm-unified", Suite: "bookworm", Mode: Unified, Slurm: true}
	SlurmLegacy  = Guest{Name: "slurm-legacy", Suite: "bookworm", Mode: Legacy, Slurm: true, KernelArgs: legacyArgs}
	// SlurmNode also has crun, Open MPI, and what it takes to build the plugin.
	SlurmNode = Guest{Name: "slurm-node", Suite: "trixie", Mode: Unified, Slurm: true, Linked: true}
	// SlurmReference is what stepmgr's versions of Slurm's commands are compared with.
	SlurmReference = Guest{Name: "slurm-reference", Suite: "trixie", Mode: Unified, Slurm: true, Accounting: true}
)

// Clients is the guest in which workflow engines use stepmgr as if it were Slurm.
var Clients = Guest{Name: "clients", Suite: "trixie", Mode: Unified, Clients: true}

// The guests in which programs try to leave their jobs.
var (
	ContainersUnified = Guest{Name: "containers-unified", Suite: "trixie", Mode: Unified, Containers: true}
	ContainersLegacy  = Guest{
		Name: "containers-legacy", Suite: "bookworm", Mode: Legacy, Containers: true,
		Lacks: BookwormLegacy.Lacks, KernelArgs: legacyArgs,
	}
)

// TrixieARM64 runs the arm64 build. It is not in Guests, since it takes another emulator.
var TrixieARM64 = Guest{Name: "trixie-arm64", Suite: "trixie", Mode: Unified, Lacks: []string{MakeAndParallel}, ARM64: true}

// Lookup returns the declared guest of that name.
func Lookup(name string) (Guest, error) {
	var names []string
	for _, g := range append([]Guest{SlurmUnified, SlurmLegacy, SlurmNode, SlurmReference, Clients, ContainersUnified, ContainersLegacy, TrixieARM64}, Guests...) {
		if g.Name == name {
			return g, nil
		}
		names = append(names, g.Name)
	}
	return Guest{}, fmt.Errorf("no guest %q: choose from %s", name, strings.Join(names, ", "))
}

// Arch returns the guest's architecture, as Go and Debian both name it.
func (g Guest) Arch() string {
	if g.ARM64 {
		return "arm64"
	}
	return "amd64"
}

// Env returns the variables, as NAME=value, that tell a test where it runs.
func (g Guest) Env() []string {
	return []string{
		"STEPMGR_TEST_GUEST=" + g.Name,
		"STEPMGR_TEST_MODE=" + string(g.Mode),
		"STEPMGR_TEST_LACKS=" + strings.Join(g.Lacks, ","),
	}
}
