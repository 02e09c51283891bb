package migrate

import (
	"fmt"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// noPressure is the error for memory on v1. Stall times alone do not show thrashing, and v1
// lacks the other counters.
func noPressure() error {
	return fmt.Errorf("memory pressure is %w without the v2 memory controller", cgroup.ErrUnsupported)
}

// HasStalled reports whether Pressure works here and shows any wait for memory.
func (g *Group) HasStalled() bool { return g.onV2(cgroup.Memory) && g.v2.HasStalled() }

// Pressure is [unified.Group.Pressure] where memory is on v2.
func (g *Group) Pressure(levels int) (cgroup.Pressure, error) {
	if !g.onV2(cgroup.Memory) {
		return cgroup.Pressure{}, noPressure()
	}
	return g.v2.Pressure(levels)
}

// WatchPressure is [unified.Group.WatchPressure] where memory is on v2.
func (g *Group) WatchPressure(stall, window time.Duration, stalled chan<- struct{}) (stop func(), err error) {
	if !g.onV2(cgroup.Memory) {
		return nil, noPressure()
	}
	return g.v2.WatchPressure(stall, window, stalled)
}
