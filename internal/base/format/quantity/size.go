// Package quantity reads and writes sizes, counts, times and dates as people spell them.
package quantity

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	mebibyte = 1 << 20
	// maxSize leaves room to add swap to memory within the kernel's 63 bits.
	maxSize = 1 << 60
)

// ParseSize reads a size in binary units: "512" (MiB, as in Slurm), "180gb",
// "1.5G", "4GiB". As in Slurm, kibibytes are rounded up to whole mebibytes.
func ParseSize(text string) (uint64, error) {
	bytes, unit, err := parseBytes(text, mebibyte)
	if unit == 1<<10 {
		bytes = (bytes + mebibyte - 1) / mebibyte * mebibyte
	}
	return bytes, err
}

// ParseBytes reads a size exactly. A bare number is bytes.
func ParseBytes(text string) (uint64, error) {
	bytes, _, err := parseBytes(text, 1)
	return bytes, err
}

// SizeWarning returns a warning if text is a size for ParseSize that has no unit,
// and is so large that its writer must have meant bytes. Otherwise it returns "".
func SizeWarning(text string) string {
	// No node has this many mebibytes, and few real limits are smaller than this many bytes.
	const likelyBytes = 1 << 24
	n, err := ParseCount(text)
	if err != nil || n < likelyBytes || n > maxSize/mebibyte {
		return ""
	}
	return fmt.Sprintf("%d has no unit, so it is read as MiB and means %s; if you meant %s, write %[1]dB", n, FormatSize(n*mebibyte), FormatSize(n))
}

func parseBytes(text string, bareUnit uint64) (bytes, unit uint64, err error) {
	number, suffix := cutNumber(strings.TrimSpace(text))
	unit, isUnit := sizeUnit(strings.ToUpper(suffix), bareUnit)
	if number == nil || !isUnit {
		return 0, 0, fmt.Errorf("%q is not a size%s; write a number with K, M, G or T, such as 512M or 1.5G", text, numberMistake(text))
	}
	whole := roundUp(number, unit)
	switch {
	case whole.IsUint64() && whole.Uint64() <= maxSize:
		return whole.Uint64(), unit, nil
	case suffix == "" && unit == mebibyte:
		return 0, 0, fmt.Errorf("%q has no unit, so it is read as MiB, and that is more than any machine has; add its unit, which is B for bytes", text)
	}
	return 0, 0, fmt.Errorf("%q is more than any machine has; check its unit", text)
}

func sizeUnit(suffix string, bareUnit uint64) (uint64, bool) {
	switch suffix {
	case "":
		return bareUnit, true
	case "B":
		return 1, true
	}
	power := strings.IndexByte("KMGTP", suffix[0]) + 1
	rest := suffix[1:]
	return 1 << (10 * power), power > 0 && (rest == "" || rest == "B" || rest == "I" || rest == "IB")
}

// FormatSize writes a size with at most one decimal, such as "64M" or "1.5G".
func FormatSize(bytes uint64) string {
	const units = "BKMGTPE"
	value, power := float64(bytes), 0
	for value >= 1024 {
		value, power = value/1024, power+1
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + units[power:power+1]
}
