package systemd

// On cgroup v1, once one unit has the cpu controller, systemd also gives a cpu cgroup to
// every sibling of that unit and of its slices. If the kernel budgets realtime CPU time, the
// processes of those units can then no longer become realtime. So the controller is
// delegated only to a job that starts with a quota. This file handles the other jobs, which
// have a Site.CPU.

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

// withholdsCPU reports whether a step's scope goes without the cpu controller.
func (d *Driver) withholdsCPU(site placement.Site, jobLimits cgroup.Limits) bool {
	if !site.IsMain() {
		return site.CPU != nil
	}
	return d.tree.System && !jobLimits.Has(cgroup.CPUQuota) && len(d.tree.Node.CPUOnlyHierarchies()) > 0
}

// splitOffCPU moves the cpu hierarchies of a new job's site from the field Job to the field
// CPU.
func (d *Driver) splitOffCPU(site placement.Site) placement.Site {
	site.CPU = migrate.Location{}
	for _, key := range d.tree.Node.CPUOnlyHierarchies() {
		delete(site.Job, key)
		site.CPU[key] = site.Job.Path()
	}
	return site
}

// countCPU makes a step's cpu cgroups without telling systemd, because a legacy node
// counts CPU time nowhere else. If that fails, the step's CPU time is unknown.
func (d *Driver) countCPU(ctx context.Context, site placement.Site, anchor int) {
	if site.CPU == nil || d.tree.Node.Layout.Mode != migrate.Legacy {
		return
	}
	if site.IsMain() && d.mayKeepCPU(site, anchor) {
		_ = d.conn.EnableCPUAccounting(ctx, site.Slice) // If this fails, the step's CPU time may end up unknown.
	}
	// systemd may remove any of the directories while they are empty.
	for range 3 {
		err := errors.Join(d.tree.Node.Group(site.CPU.Parent()).Create(), d.tree.Node.Group(site.CPU).Create(), d.tree.MakeStep(site.InCPU(), anchor))
		if !cgroup.Gone(err) {
			return
		}
	}
}

// mayKeepCPU reports whether a new job may ask systemd to keep its cpu cgroup, so that
// systemd never moves the job's processes out of it. That is harmless if the other units
// already have cpu cgroups, and the kernel has no realtime budgets.
func (d *Driver) mayKeepCPU(site placement.Site, anchor int) bool {
	at, _ := migrate.Locate(anchor)
	budgeted := func(dir cgroup.Dir) bool { return dir.Has("cpu.rt_runtime_us") }
	top := site.CPU.Parent()
	return top.Contains(at) && !slices.ContainsFunc(d.tree.Node.Group(top).Dirs(), budgeted)
}

// addToCPU moves a process into the step's cpu cgroup, if the step has one.
func (d *Driver) addToCPU(site placement.Site, pid int) error {
	payload := d.tree.Node.Group(site.InCPU().Payload())
	err := payload.Add(pid)
	if cgroup.Gone(err) {
		if err = payload.Create(); err == nil {
			err = payload.Add(pid)
		}
	}
	if cgroup.Gone(err) {
		return nil
	}
	return err
}

// setLateQuota sets a step's quota in a job that began without one.
func (d *Driver) setLateQuota(ctx context.Context, site placement.Site, limits cgroup.Limits) error {
	if limits.Has(cgroup.CPUQuota) {
		if err := d.enableCPU(ctx, site); err != nil {
			return err
		}
	}
	return d.tree.Node.Group(site.InCPU().Payload()).Set(cgroup.CPUQuota, limits)
}

// enableCPU has systemd keep the cpu cgroups of a step and its job from now on. systemd
// cannot delegate a controller to an existing scope, but it leaves alone the cgroups beneath
// a scope that uses the controller.
func (d *Driver) enableCPU(ctx context.Context, site placement.Site) error {
	if err := d.checkSliceExists(site); err != nil {
		return err
	}
	counted := d.countedSteps(site)
	for _, unit := range []string{site.Slice, site.Scope} {
		if err := d.conn.EnableCPUAccounting(ctx, unit); err != nil {
			return err
		}
	}
	// systemd may just have moved all the job's processes up into its slice.
	for _, step := range counted {
		if d.gather(step.Payload(), step.InCPU().Payload()) == nil {
			_ = d.gather(step.Anchor(), step.InCPU().Anchor()) // If this fails, the step's CPU time is unknown.
		}
	}
	return d.gather(site.Payload(), site.InCPU().Payload())
}

// countedSteps lists the steps of a job whose CPU time is being counted.
func (d *Driver) countedSteps(site placement.Site) (steps []placement.Site) {
	for _, dir := range d.tree.Node.Group(site.CPU).Dirs() {
		entries, _ := os.ReadDir(string(dir)) // The job may have no cpu cgroup.
		for _, entry := range entries {
			if site.Scope = entry.Name(); entry.IsDir() && site.CountsCPU(d.tree.Node) {
				steps = append(steps, site)
			}
		}
	}
	return steps
}

// gather moves the processes of a group into its cpu cgroup.
func (d *Driver) gather(group, inCPU migrate.Location) error {
	from, to := d.tree.Node.Group(group), d.tree.Node.Group(inCPU)
	if err := to.Create(); err != nil {
		return err
	}
	// Each round catches the children that were forked during the last.
	for range 100 {
		outside, errOutside := from.Procs()
		inside, errInside := to.Procs()
		if err := errors.Join(errOutside, errInside); err != nil {
			return err
		}
		outside = slices.DeleteFunc(outside, func(pid int) bool { return slices.Contains(inside, pid) })
		moved := false
		for _, pid := range outside {
			if err := to.Add(pid); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			// A process that has exited since the first listing does not arrive, and must not
			// cause another round.
			at, _ := migrate.Locate(pid)
			moved = moved || inCPU.Contains(at)
		}
		if !moved {
			return nil
		}
	}
	return fmt.Errorf("new processes keep appearing outside the cpu cgroup %s", inCPU.Path())
}
