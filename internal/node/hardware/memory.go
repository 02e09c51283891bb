package hardware

import "golang.org/x/sys/unix"

func sysinfo() (info unix.Sysinfo_t) {
	_ = unix.Sysinfo(&info) // It fails only for a bad pointer.
	return info
}

// Memory returns the physical memory in bytes.
func Memory() uint64 {
	info := sysinfo()
	return info.Totalram * uint64(info.Unit)
}

// Swap returns the swap space in bytes.
func Swap() uint64 {
	info := sysinfo()
	return info.Totalswap * uint64(info.Unit)
}

// HasSwap reports whether the node has any swap space.
func HasSwap() bool { return Swap() > 0 }
