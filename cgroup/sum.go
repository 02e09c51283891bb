package cgroup

import "slices"

// Sum adds up the named counters of a file of "key value" lines. It returns nil if none of them
// can be read. Unlike Counters it allocates no map, and so suits a file that is read often.
func (d Dir) Sum(name string, keys ...string) *uint64 {
	text, _ := d.Read(name)
	var sum uint64
	found := 0
	for key, n := range eachCounter(text) {
		if slices.Contains(keys, key) {
			sum, found = sum+n, found+1
		}
		if found == len(keys) {
			break
		}
	}
	if found == 0 {
		return nil
	}
	return new(sum)
}
