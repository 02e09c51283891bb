package legacy

import (
	"fmt"
	"maps"

	"github.com/stepmgr/stepmgr/cgroup"
)

// throttleFiles is indexed by cgroup.IORate.
var throttleFiles = []string{
	"blkio.throttle.read_bps_device", "blkio.throttle.write_bps_device",
	"blkio.throttle.read_iops_device", "blkio.throttle.write_iops_device",
}

// setIO also lifts the limits on the disks that are no longer named.
func (m Member) setIO(limits cgroup.IOLimits) error {
	for rate, file := range throttleFiles {
		wanted := cgroup.Counters{}
		for _, limit := range limits {
			if limit.Rates[rate] != 0 {
				wanted[limit.Disk.String()] = limit.Rates[rate]
			}
		}
		old, err := m.Dir.Counters(file)
		if err != nil {
			return err
		}
		maps.Copy(old, wanted)
		for disk := range old {
			if err := m.Dir.Write(file, fmt.Sprint(disk, " ", wanted[disk])); err != nil {
				return err
			}
		}
		if have, err := m.Dir.Counters(file); err != nil {
			return err
		} else if !maps.Equal(have, wanted) {
			return fmt.Errorf("%s reads %v, not %v", m.Dir.File(file), have, wanted)
		}
	}
	return nil
}
