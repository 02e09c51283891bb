package vm

import "slices"

// A platform is the kind of machine that QEMU gives to the guests of one architecture.
type platform struct {
	program string // the emulator
	board   string
	// emulation selects the CPU where KVM is not used.
	emulation []string
	console   string // the serial port, as the guest's kernel names it
}

var (
	amd64 = platform{
		program: "qemu-system-x86_64", board: "pc", console: "ttyS0",
		// Richer CPU models (Westmere, max) measured no faster, and half as fast
		// at ssh, whose vector code is costly to emulate.
		emulation: slices.Concat(tcg, []string{"-cpu", "qemu64"}),
	}
	arm64 = platform{
		program: "qemu-system-aarch64", board: "virt", console: "ttyAMA0",
		// This model lacks pointer authentication, which is costly to emulate.
		emulation: slices.Concat(tcg, []string{"-cpu", "cortex-a72"}),
	}
)

// With a thread per CPU, QEMU 7.2 can run kernel text while the other CPU patches
// it, as happens when the first cgroup is frozen, and the guest panics.
var tcg = []string{"-accel", "tcg,thread=single"}

func (g Guest) platform() platform {
	if g.ARM64 {
		return arm64
	}
	return amd64
}

// bootArgs returns the part of the kernel command line that all guests share.
// A panic reboots, which ends QEMU and so any wait for the guest. With
// norandmaps the emulator need not translate each program again at every exec.
func (p platform) bootArgs() string {
	return "root=/dev/vda rw console=" + p.console + " loglevel=5 panic=-1 net.ifnames=0 " +
		"mitigations=off tsc=reliable no_timer_check audit=0 init_on_alloc=0 cryptomgr.notests norandmaps"
}

// hardware returns the virtual machine. The disk and the monitor are inherited as
// descriptors 3 and 4, and the kernel picks the forwarded port, so that runs
// cannot collide and a killed run leaves no file behind.
func (p platform) hardware() []string {
	return []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-machine", p.board, "-smp", "2", "-m", "2048",
		"-drive", "file=/proc/self/fd/3,format=qcow2,if=virtio,cache=unsafe",
		"-chardev", "socket,id=monitor,fd=4", "-mon", "monitor,mode=control",
		"-nic", "user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:0-:22",
		"-device", "virtio-rng-pci",
		"-serial", "stdio",
	}
}
