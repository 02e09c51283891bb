package gres

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

// An Entry is one item of the configured pool.
type Entry struct {
	Name, Type string
	// Each of Files is one resource. All of MultipleFiles together are one resource.
	Files, MultipleFiles []string
	// Count is divided evenly among Files. If there are no files, the resource is only this
	// count.
	Count uint64
	// Detect takes the node's cards in place of Files: those whose vendor or model contains Match.
	Detect bool
	Match  string
	// Env lists the runtimes whose variables are set. If it is nil, the runtime of the card's
	// vendor is used.
	Env []Runtime
	// UUIDs says whether variables name cards by UUID. If it is nil, they do so only if the
	// step can open other cards too.
	UUIDs *bool
	// JobsOnly keeps users from opening the entry's devices outside jobs.
	JobsOnly bool
}

// A Fault is a file of the pool that is missing or is no device, or a name for which no card was detected.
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
	// JobsOnlyFiles are the listed and detected files of the entries with JobsOnly, also the missing ones.
	JobsOnlyFiles []string
	rules         []cgroup.DeviceRule
	// origins has the entry of each of Resources.
	entries, origins []Entry
	cards            []foundCard
	// numbered counts the resources of each name, including those that have a fault.
	numbered map[string]int
}

// A Stat looks at a device node, as cgroup.StatDevice does.
type Stat func(path string, access cgroup.DeviceAccess) (cgroup.DeviceRule, error)

func (stat Stat) device(path string) (api.Device, cgroup.DeviceRule, error) {
	rule, err := stat(path, cgroup.DeviceAll)
	if err != nil {
		return api.Device{Path: path}, rule, err
	}
	return api.Device{Path: path, Kind: string(rule.Kind()), Major: rule.Major(), Minor: rule.Minor()}, rule, nil
}

// ErrNoCard is the Fault of a name that has only entries with Detect, and no card.
var ErrNoCard = errors.New("detect finds no such card in the files of NVIDIA's or AMD's driver")

// Survey builds a pool by calling stat on every file. A pool is surveyed each time it is used,
// because drivers may create their device nodes late, and may renumber them. cards are all the
// node's GPUs, each vendor's in the order in which its runtime numbers them.
func Survey(entries []Entry, stat Stat, cards ...Card) Pool {
	pool := Pool{entries: entries, cards: findCards(cards, stat), numbered: map[string]int{}}
	detected := map[string]bool{}
	for _, e := range entries {
		if e.Detect {
			if !detected[e.Name] {
				pool.addDetected(e.Name, stat)
			}
			detected[e.Name] = true
			continue
		}
		r := api.Resource{Name: e.Name, Type: e.Type, Count: max(e.Count/uint64(max(len(e.Files), 1)), 1)}
		r.Shared = len(e.MultipleFiles) > 0 || (len(e.Files) > 0 && r.Count > 1)
		for _, file := range e.Files {
			pool.add(e, r, []string{file}, stat)
		}
		if len(e.Files) == 0 {
			pool.add(e, r, e.MultipleFiles, stat)
		}
	}
	// One configuration may serve nodes with different cards, so a name has a fault only if
	// none of its entries finds a card.
	for _, e := range entries {
		if fault := (Fault{e.Name, ErrNoCard}); pool.numbered[e.Name] == 0 && !slices.Contains(pool.Faults, fault) {
			pool.Faults = append(pool.Faults, fault)
		}
	}
	return pool
}

// add enters one resource of these files, or a fault for each that is no device.
func (p *Pool) add(e Entry, r api.Resource, files []string, stat Stat) {
	r.Index, r.Devices = p.numbered[r.Name], []api.Device{}
	p.numbered[r.Name]++
	if e.JobsOnly {
		p.JobsOnlyFiles = append(p.JobsOnlyFiles, files...)
	}
	for _, file := range files {
		if device, rule, err := stat.device(file); err != nil {
			p.Faults = append(p.Faults, Fault{r.Name, err})
		} else {
			p.rules, r.Devices = append(p.rules, rule), append(r.Devices, device)
		}
	}
	if len(r.Devices) < len(files) {
		return
	}
	// Two entries for the same counted resource add up. Two paths to the same device count
	// once.
	if at := slices.IndexFunc(p.Resources, func(other api.Resource) bool { return same(r, other) }); at < 0 {
		p.Resources, p.origins = append(p.Resources, p.identify(r)), append(p.origins, e)
	} else if len(files) == 0 {
		p.Resources[at].Count = min(p.Resources[at].Count+r.Count, MaxCount)
	}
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

// has reports whether a resource includes a device. It compares device numbers, since a device
// may have several paths.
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
	// Two shared resources that have only a parent device in common, such as two MIG instances
	// of one card, do not exclude each other. They do if all the devices of one are among those
	// of the other.
	return common > 0 && (!a.Shared || !b.Shared || common == min(len(a.Devices), len(b.Devices)))
}
