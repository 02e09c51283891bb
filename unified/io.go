package unified

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/stepmgr/stepmgr/cgroup"
)

const ioMax = "io.max"

func (g *Group) readIO() (cgroup.IOLimits, error) {
	text, err := g.dir.Read(ioMax)
	if err != nil {
		return nil, err
	}
	return cgroup.ParseIOLimits(text)
}

// setIO also lifts the limits on the disks that are no longer named.
func (g *Group) setIO(limits cgroup.IOLimits) error {
	old, err := g.readIO()
	if err != nil {
		return err
	}
	for _, named := range old.Lesser(limits) {
		line := named.Disk.String()
		for rate, most := range limits.On(named.Disk).Rates {
			value := "max"
			if most != 0 {
				value = strconv.FormatUint(most, 10)
			}
			line += fmt.Sprintf(" %s=%s", cgroup.IORate(rate), value)
		}
		if err := g.dir.Write(ioMax, line); err != nil {
			return err
		}
	}
	return g.checkIO(limits)
}

func (g *Group) checkIO(limits cgroup.IOLimits) error {
	have, err := g.readIO()
	if err == nil && !slices.Equal(have, limits) {
		return fmt.Errorf("%s reads %q, not %q", g.dir.File(ioMax), have, limits)
	}
	return err
}
