package gres

import (
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

// An Entry is one item of the configured pool.
type Entry struct {
	Name, Type string
	// Files are one resource each, and MultipleFiles are one together.
	Files, MultipleFiles []string
	// Count is spread evenly over Files. With no file it is all there is.
	Count uint64
}

// A Fault is a file of the pool that is missing or is no device.
type Fault struct {
	Name string
	Err  error
}

func (f Fault) Error() string { return fmt.Sprintf("gres %s: %v", f.Name, f.Err) }
func (f Fault) Unwrap() error { return f.Err }

// A Pool is the configured pool as the node has it now.
type Pool struct {
	// Resources leaves out those with a fault.
	Resources []api.Resource
	Faults    []Fault
	rules     []cgroup.DeviceRule
}

// Survey looks at every file through stat. Drivers make their nodes late and number them
// anew, so a pool is surveyed whenever it is used.
func Survey(entries []Entry, stat func(path string, access cgroup.DeviceAccess) (cgroup.DeviceRule, error)) Pool {
	var pool Pool
	numbered := map[string]int{}
	add := func(r api.Resource, files []string) {
		r.Index, r.Devices = numbered[r.Name], []api.Device{}
		numbered[r.Name]++
		for _, file := range files {
			if rule, err := stat(file, cgroup.DeviceAll); err != nil {
				pool.Faults = append(pool.Faults, Fault{r.Name, err})
			} else {
				pool.rules = append(pool.rules, rule)
				r.Devices = append(r.Devices, api.Device{Path: file, Kind: string(rule.Kind()), Major: rule.Major(), Minor: rule.Minor()})
			}
		}
		if len(r.Devices) < len(files) {
			return
		}
		// Two counts of one thing add up. Two names for one device do not.
		if at := slices.IndexFunc(pool.Resources, func(other api.Resource) bool { return same(r, other) }); at < 0 {
			pool.Resources = append(pool.Resources, r)
		} else if len(files) == 0 {
			pool.Resources[at].Count = min(pool.Resources[at].Count+r.Count, MaxCount)
		}
	}
	for _, e := range entries {
		r := api.Resource{Name: e.Name, Type: e.Type, Count: max(e.Count/uint64(max(len(e.Files), 1)), 1)}
		r.Shared = len(e.MultipleFiles) > 0 || (len(e.Files) > 0 && r.Count > 1)
		for _, file := range e.Files {
			add(r, []string{file})
		}
		if len(e.Files) == 0 {
			add(r, e.MultipleFiles)
		}
	}
	return pool
}

// Fault returns the first fault among the resources that a request names.
func (p Pool) Fault(request Request) error {
	for _, fault := range p.Faults {
		if slices.ContainsFunc(request, func(item Item) bool { return item.Name == fault.Name && item.Count > 0 }) {
			return fault
		}
	}
	return nil
}

// Denied lists the pool's devices that are in none of the given resources.
func (p Pool) Denied(given []api.Resource) []cgroup.DeviceRule {
	var denied []cgroup.DeviceRule
	for _, rule := range p.rules {
		device := api.Device{Kind: string(rule.Kind()), Major: rule.Major(), Minor: rule.Minor()}
		if !slices.Contains(denied, rule) && !slices.ContainsFunc(given, func(r api.Resource) bool { return has(r, device) }) {
			denied = append(denied, rule)
		}
	}
	return denied
}

// has compares numbers, since a device may have several paths.
func has(r api.Resource, device api.Device) bool {
	return slices.ContainsFunc(r.Devices, func(d api.Device) bool {
		return d.Kind == device.Kind && d.Major == device.Major && d.Minor == device.Minor
	})
}

// same reports whether two values are, or are parts of, one resource. It holds
// across a reload that reorders the pool or renames a device's type.
func same(a, b api.Resource) bool {
	if a.Name != b.Name || len(a.Devices) != len(b.Devices) {
		return false
	} else if len(a.Devices) == 0 {
		return a.Type == b.Type
	}
	return !slices.ContainsFunc(a.Devices, func(d api.Device) bool { return !has(b, d) })
}

// excludes reports whether holding one of two different resources rules out the other.
func excludes(a, b api.Resource) bool {
	common := 0
	for _, device := range a.Devices {
		if has(b, device) {
			common++
		}
	}
	// Siblings have only their parent in common, whereas a share lies within its device.
	return common > 0 && (!a.Shared || !b.Shared || common == min(len(a.Devices), len(b.Devices)))
}
