package scope

import (
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/cgroup"
)

type property struct {
	Name  string
	Value dbus.Variant
}

type auxiliaryUnit struct {
	Name       string
	Properties []property
}

func prop[T any](name string, value T) property { return property{name, dbus.MakeVariant(value)} }

// essential lists the properties that a unit cannot do without. systemd fails a whole call
// if it does not know one property, and because of backports its version does not tell which
// it knows. So any other property is left out once systemd has rejected it. That includes
// the limits, which the caller must therefore read back from the kernel.
var essential = []string{"PIDs", "Slice", "Delegate", "ExecStart", "Type"}

// limitProperties converts limits to unit properties. With reset, it also lifts the limits
// that are not set.
func limitProperties(limits cgroup.Limits, reset bool) []property {
	var quota *uint64
	if limits.CPUQuota != nil {
		quota = new(*limits.CPUQuota * 10_000)
	}
	var properties []property
	for _, ceiling := range []struct {
		name  string
		value *uint64
	}{
		{"MemoryMax", limits.Memory},
		{"MemorySwapMax", limits.Swap},
		{"CPUQuotaPerSecUSec", quota},
		{"TasksMax", limits.Pids},
	} {
		if ceiling.value != nil {
			properties = append(properties, prop(ceiling.name, *ceiling.value))
		} else if reset {
			properties = append(properties, prop(ceiling.name, uint64(math.MaxUint64)))
		}
	}
	if len(limits.CPUs) > 0 || reset {
		properties = append(properties, prop("AllowedCPUs", cpuMask(limits.CPUs)))
	}
	return append(properties, ioProperties(limits.IO, reset)...)
}

type deviceRate struct {
	Path string
	Rate uint64
}

func ioProperties(limits cgroup.IOLimits, reset bool) (properties []property) {
	for rate, name := range []string{"IOReadBandwidthMax", "IOWriteBandwidthMax", "IOReadIOPSMax", "IOWriteIOPSMax"} {
		// Setting one of these adds to it, and only an empty list clears it.
		if reset {
			properties = append(properties, prop(name, []deviceRate{}))
		}
		for _, limit := range limits {
			if most := limit.Rates[rate]; most != 0 {
				properties = append(properties, prop(name, []deviceRate{{"/dev/block/" + limit.Disk.String(), most}}))
			}
		}
	}
	return properties
}

// cpuMask converts CPUs to systemd's bit mask, which has the lowest CPUs in its first byte.
func cpuMask(cpus cgroup.CPUSet) []byte {
	mask := []byte{}
	for _, cpu := range cpus {
		for len(mask) <= cpu/8 {
			mask = append(mask, 0)
		}
		mask[cpu/8] |= 1 << (cpu % 8)
	}
	return mask
}

// known leaves out the properties that this systemd has rejected.
func (c *Conn) known(properties []property) []property {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(properties), func(p property) bool { return c.rejected[p.Name] })
}

// learnRejection reports whether err rejects one of the optional properties that were sent.
// If so, it remembers that property, and the caller should repeat the call without it.
func (c *Conn) learnRejection(err error, sent ...[]property) bool {
	var reply dbus.Error
	if !errors.As(err, &reply) || reply.Name != "org.freedesktop.DBus.Error.PropertyReadOnly" {
		return false
	}
	words := strings.FieldsFunc(reply.Error(), func(r rune) bool { return strings.ContainsRune(" ,.'", r) })
	for _, p := range slices.Concat(sent...) {
		if slices.Contains(words, p.Name) && !slices.Contains(essential, p.Name) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.rejected[p.Name] = true
			return true
		}
	}
	return false
}
