package cgroup

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// An IORate is one of the rates that can be limited on a disk.
type IORate int

// The rates, in the order of io.max.
const (
	ReadBPS IORate = iota
	WriteBPS
	ReadIOPS
	WriteIOPS
	ioRates
)

var ioKeys = [ioRates]string{"rbps", "wbps", "riops", "wiops"}

// String returns the rate's key in io.max.
func (r IORate) String() string { return ioKeys[r] }

// A Disk is a whole block device.
type Disk struct{ Major, Minor uint32 }

// String writes "MAJOR:MINOR".
func (d Disk) String() string { return fmt.Sprintf("%d:%d", d.Major, d.Minor) }

// ParseDisk reads "MAJOR:MINOR".
func ParseDisk(text string) (Disk, error) {
	first, second, _ := strings.Cut(text, ":")
	major, errMajor := strconv.ParseUint(first, 10, 12)
	minor, errMinor := strconv.ParseUint(second, 10, 20)
	if errMajor != nil || errMinor != nil {
		return Disk{}, fmt.Errorf("%.80q is not a disk's MAJOR:MINOR; lsblk lists this node's", text)
	}
	return Disk{uint32(major), uint32(minor)}, nil
}

// An IOLimit holds the ceilings on one disk, by IORate. 0 means no limit.
type IOLimit struct {
	Disk  Disk
	Rates [ioRates]uint64
}

// IOLimits are in order of disk, with each disk once and at least one ceiling on it.
type IOLimits []IOLimit

// ParseIOLimits reads lines of io.max, such as "8:0 rbps=1048576 wiops=max".
// They may also be separated by semicolons.
func ParseIOLimits(text string) (IOLimits, error) {
	var limits IOLimits
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ';' || r == '\n' }) {
		numbers, rates, _ := strings.Cut(strings.TrimSpace(line), " ")
		disk, err := ParseDisk(numbers)
		if err != nil {
			return nil, err
		} else if rates == "" {
			return nil, fmt.Errorf("disk %s has no rate; add one, such as rbps=1048576", disk)
		}
		limit := limits.On(disk)
		for field := range strings.FieldsSeq(rates) {
			key, value, _ := strings.Cut(field, "=")
			rate := IORate(slices.Index(ioKeys[:], key))
			if rate < 0 {
				return nil, fmt.Errorf("%.80q is not a rate; use %s", key, strings.Join(ioKeys[:], ", "))
			} else if limit.Rates[rate] != 0 {
				return nil, fmt.Errorf("%s is given twice for disk %s; give it once", rate, disk)
			} else if limit.Rates[rate], err = parseRate(rate, value); err != nil {
				return nil, err
			}
		}
		limits = limits.With(limit)
	}
	return limits, nil
}

func parseRate(rate IORate, text string) (uint64, error) {
	most := uint64(math.MaxInt64)
	if rate >= ReadIOPS {
		most = math.MaxInt32
	}
	// The kernel rejects a rate of 1.
	n, err := strconv.ParseUint(text, 10, 64)
	if text != "max" && (err != nil || n == 1 || n > most) {
		return 0, fmt.Errorf("%s=%.80s is out of range; write a whole number from 2 to %d, or 0 for no limit", rate, text, most)
	}
	return n, nil
}

// On returns the ceilings on a disk, which may be none.
func (l IOLimits) On(disk Disk) IOLimit {
	if at := slices.IndexFunc(l, func(limit IOLimit) bool { return limit.Disk == disk }); at >= 0 {
		return l[at]
	}
	return IOLimit{Disk: disk}
}

// With returns l with one disk's ceilings replaced.
func (l IOLimits) With(limit IOLimit) IOLimits {
	l = slices.DeleteFunc(slices.Clone(l), func(other IOLimit) bool { return other.Disk == limit.Disk })
	if limit != (IOLimit{Disk: limit.Disk}) {
		l = append(l, limit)
	}
	slices.SortFunc(l, func(a, b IOLimit) int {
		return cmp.Or(cmp.Compare(a.Disk.Major, b.Disk.Major), cmp.Compare(a.Disk.Minor, b.Disk.Minor))
	})
	return l
}

// Lesser returns the lower of the two ceilings on each rate of each disk.
func (l IOLimits) Lesser(other IOLimits) IOLimits {
	for _, theirs := range other {
		limit := l.On(theirs.Disk)
		for rate, most := range theirs.Rates {
			if most != 0 && (limit.Rates[rate] == 0 || most < limit.Rates[rate]) {
				limit.Rates[rate] = most
			}
		}
		l = l.With(limit)
	}
	return l
}

// String writes the limits so that ParseIOLimits reads them back.
func (l IOLimits) String() string {
	lines := make([]string, len(l))
	for i, limit := range l {
		lines[i] = limit.Disk.String()
		for rate, most := range limit.Rates {
			if most != 0 {
				lines[i] += fmt.Sprintf(" %s=%d", IORate(rate), most)
			}
		}
	}
	return strings.Join(lines, "; ")
}
