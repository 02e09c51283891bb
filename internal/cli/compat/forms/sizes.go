package forms

import (
	"fmt"
	"strings"
)

// MiB is the unit in which Slurm counts memory.
const MiB = 1 << 20

// Units are the letters of sizes, from the smallest.
const Units = "KMGTP"

// Size writes bytes in the largest unit in which they are a whole number or a whole number
// and a half. The smallest unit is kibibytes.
func Size(bytes uint64) string {
	kibibytes, unit := bytes>>10, 0
	for ; kibibytes >= 1024 && kibibytes%512 == 0 && unit < len(Units)-1; unit++ {
		if kibibytes%1024 != 0 {
			return SizeIn(bytes, Units[unit+1])
		}
		kibibytes /= 1024
	}
	if kibibytes == 0 {
		return "0"
	}
	return fmt.Sprintf("%d%c", kibibytes, Units[unit])
}

// SizeIn writes bytes in one of the Units.
func SizeIn(bytes uint64, unit byte) string {
	each := uint64(1024) << (10 * strings.IndexByte(Units, unit))
	if bytes%each == 0 {
		return fmt.Sprintf("%d%c", bytes/each, unit)
	}
	return fmt.Sprintf("%.2f%c", float64(bytes)/float64(each), unit)
}
