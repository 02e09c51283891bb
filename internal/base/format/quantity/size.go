// Package quantity reads and writes sizes, counts and times as people spell them.
package quantity

import (
	"fmt"
	"math/big"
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

func parseBytes(text string, bareUnit uint64) (bytes, unit uint64, err error) {
	trimmed := strings.TrimSpace(text)
	suffix := strings.TrimLeft(trimmed, "0123456789.")
	number, isNumber := new(big.Rat).SetString(trimmed[:len(trimmed)-len(suffix)])
	unit, isUnit := sizeUnit(strings.ToUpper(strings.TrimSpace(suffix)), bareUnit)
	if !isNumber || !isUnit {
		return 0, 0, fmt.Errorf("%q is not a size; write a number with K, M, G or T, such as 512M or 1.5G", text)
	}
	number.Mul(number, new(big.Rat).SetUint64(unit))
	whole := new(big.Int).Quo(number.Num(), number.Denom())
	if !number.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	if !whole.IsUint64() || whole.Uint64() > maxSize {
		return 0, 0, fmt.Errorf("%q is more than any machine has; check its unit, or write 0 for no limit", text)
	}
	return whole.Uint64(), unit, nil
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
	return 1 << (10 * power), power > 0 && (rest == "" || rest == "B" || rest == "IB")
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
