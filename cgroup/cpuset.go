package cgroup

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxCPU is the highest CPU number that Linux can be built for.
const maxCPU = 8191

// A CPUSet is a set of CPU numbers in ascending order.
type CPUSet []int

// ParseCPUSet reads the kernel's list format, such as "0-3,8".
func ParseCPUSet(list string) (CPUSet, error) {
	if list == "" {
		return nil, nil
	}
	var chosen []bool
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 32)
		last, errLast := strconv.ParseUint(to, 10, 32)
		switch {
		case errFirst != nil || errLast != nil:
			return nil, fmt.Errorf("%q is neither a CPU number nor a range; write a list such as 0-3,8", part)
		case first > last:
			return nil, fmt.Errorf("the range %q runs backwards; write %d-%d", part, last, first)
		case last > maxCPU:
			return nil, fmt.Errorf("there is no CPU %d; lscpu lists this node's", last)
		}
		chosen = append(chosen, make([]bool, max(0, int(last)+1-len(chosen)))...)
		for cpu := first; cpu <= last; cpu++ {
			chosen[cpu] = true
		}
	}
	var set CPUSet
	for cpu, in := range chosen {
		if in {
			set = append(set, cpu)
		}
	}
	return set, nil
}

// NearestCPUs reads a list of CPUs from the first of dirs that has one in the named file.
func NearestCPUs(dirs []Dir, file string) (CPUSet, error) {
	for _, dir := range dirs {
		if list, err := dir.Read(file); err != nil && !Gone(err) {
			return nil, err
		} else if list != "" {
			return ParseCPUSet(list)
		}
	}
	return nil, nil
}

// String writes the set as the kernel does.
func (s CPUSet) String() string {
	var parts []string
	for i := 0; i < len(s); i++ {
		first := s[i]
		for i+1 < len(s) && s[i+1] == s[i]+1 {
			i++
		}
		if s[i] == first {
			parts = append(parts, strconv.Itoa(first))
		} else {
			parts = append(parts, fmt.Sprintf("%d-%d", first, s[i]))
		}
	}
	return strings.Join(parts, ",")
}

// Minus returns the CPUs of s that are not in other.
func (s CPUSet) Minus(other CPUSet) CPUSet {
	var rest CPUSet
	for _, cpu := range s {
		if _, found := slices.BinarySearch(other, cpu); !found {
			rest = append(rest, cpu)
		}
	}
	return rest
}

// Intersect returns the CPUs that are in both sets.
func (s CPUSet) Intersect(other CPUSet) CPUSet { return s.Minus(s.Minus(other)) }

// Union returns the CPUs that are in either set.
func (s CPUSet) Union(other CPUSet) CPUSet {
	all := slices.Concat(s, other)
	slices.Sort(all)
	return slices.Compact(all)
}
