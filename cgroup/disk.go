package cgroup

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

func (d Disk) sysfs() string { return "/sys/dev/block/" + d.String() }

// Whole returns the disk that d is a partition of, or else d itself. The kernel applies I/O
// limits and counters only to whole disks.
func (d Disk) Whole() (Disk, error) { return wholeDisk(d.sysfs()) }

func wholeDisk(dir string) (Disk, error) {
	if _, err := os.Stat(dir + "/partition"); err == nil {
		dir += "/.."
	}
	numbers, err := os.ReadFile(dir + "/dev")
	if err != nil {
		return Disk{}, fmt.Errorf("find the disk: %w", err)
	}
	return ParseDisk(strings.TrimSpace(string(numbers)))
}

// Beneath lists the disks that d passes its traffic to, as a volume of LVM, LUKS
// or md does. It is empty for a plain disk.
func (d Disk) Beneath() (disks []Disk) {
	dir := d.sysfs() + "/slaves/"
	entries, _ := os.ReadDir(dir) // A disk that has gone has nothing beneath it.
	for _, entry := range entries {
		if disk, err := wholeDisk(dir + entry.Name()); err == nil {
			disks = append(disks, disk)
		}
	}
	return disks
}

// DiskBytes holds the bytes that a group has read from each disk, or written to it.
type DiskBytes map[Disk]uint64

// Total adds up the bytes. The kernel counts a byte at each layer of a stack of
// disks, and Total counts it only at the top.
func (b DiskBytes) Total() uint64 { return b.total(Disk.Beneath) }

func (b DiskBytes) total(beneath func(Disk) []Disk) (total uint64) {
	fromAbove := DiskBytes{}
	for upper, bytes := range b {
		if len(b) == 1 {
			return bytes // A single disk needs no look at sysfs.
		}
		// Sysfs does not say how a volume spreads its bytes, so assume that each lower disk
		// may have got all of them.
		for _, lower := range b.nextCounted(upper, beneath) {
			fromAbove[lower] += bytes
		}
	}
	for disk, bytes := range b {
		total += bytes - min(bytes, fromAbove[disk])
	}
	return total
}

// nextCounted lists the nearest disks beneath upper that have any bytes, each once.
func (b DiskBytes) nextCounted(upper Disk, beneath func(Disk) []Disk) (found []Disk) {
	var seen []Disk
	for next := beneath(upper); len(next) > 0; next = next[1:] {
		switch disk := next[0]; {
		case slices.Contains(seen, disk):
		case b[disk] > 0:
			seen, found = append(seen, disk), append(found, disk)
		default:
			seen, next = append(seen, disk), append(next, beneath(disk)...)
		}
	}
	return found
}
