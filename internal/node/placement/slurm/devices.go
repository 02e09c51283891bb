package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

// ProbeFlag, followed by paths, makes the program call RunProbe.
const ProbeFlag = "--probe-devices"

// filtered returns the cgroup that holds Slurm's device filter for the step, or nil if
// there is no filter. A filter on the step takes precedence over one on its job.
func (s Step) filtered() (*migrate.Group, error) {
	for _, group := range []*migrate.Group{s.tasks(), s.job()} {
		if has, err := group.V2().HasDeviceFilter(); has || (err != nil && !errors.Is(err, cgroup.ErrUnsupported)) {
			return group, err
		}
	}
	return nil, nil
}

// copyDeviceFilter copies Slurm's device filter to one of our cgroups. That is needed even
// if the filter is on Slurm's job, above our cgroup. Slurm attaches its filters in a mode
// in which any filter further down replaces them, and ours would do so.
func (s Step) copyDeviceFilter(to *migrate.Group) error {
	from, err := s.filtered()
	if from == nil || err != nil {
		return err
	}
	return to.V2().CopyDeviceFilters(from.V2())
}

// Usable returns the resources whose devices Slurm lets the step open. It returns none if
// Slurm filters no devices, because the step's own devices then cannot be told from those
// of other jobs.
func (s Step) Usable(ctx context.Context, systemd *scope.Conn, resources []api.Resource) ([]api.Resource, error) {
	var paths []string
	for _, r := range resources {
		for _, device := range r.Devices {
			paths = append(paths, device.Path)
		}
	}
	if len(paths) == 0 {
		return nil, nil
	} else if filtered, err := s.filtered(); filtered == nil || err != nil {
		return nil, err
	}
	allowed, err := s.probe(ctx, systemd, paths)
	if err != nil {
		return nil, fmt.Errorf("find the GPUs of Slurm's step %s: %w", s, err)
	}
	return slices.DeleteFunc(slices.Clone(resources), func(r api.Resource) bool {
		return len(r.Devices) == 0 || slices.ContainsFunc(r.Devices, func(d api.Device) bool { return !slices.Contains(allowed, d.Path) })
	}), nil
}

// probe finds out which of the devices the step's filter allows. The kernel tells that
// only to a process that is under the filter, so probe starts a helper and copies the
// filter to it. The helper gets a scope of its own, which systemd removes even if the
// manager dies.
func (s Step) probe(ctx context.Context, systemd *scope.Conn, paths []string) (allowed []string, err error) {
	var answer bytes.Buffer
	helper := exec.CommandContext(ctx, "/proc/self/exe", append([]string{ProbeFlag}, paths...)...)
	helper.Env, helper.Stdout = []string{}, &answer
	gate, err := helper.StdinPipe()
	if err == nil {
		err = helper.Start()
	}
	if err != nil {
		return nil, err
	}
	err = s.confine(ctx, systemd, helper.Process.Pid)
	if err = errors.Join(err, gate.Close(), helper.Wait()); err != nil {
		return nil, err
	}
	return strings.Split(answer.String(), "\x00"), nil
}

func (s Step) confine(ctx context.Context, systemd *scope.Conn, pid int) error {
	unit := scope.Scope{
		Name: scope.Name("scope", "stepmgr", "probe", strconv.Itoa(pid)), Description: "stepmgr probe of the GPUs of Slurm's step " + s.String(),
		Slice: "system.slice", PID: pid, StopTimeout: managerTimeout,
	}
	if err := systemd.StartScope(ctx, unit, nil); err != nil {
		return err
	}
	at, err := migrate.Locate(pid)
	if err != nil {
		return err
	} else if path.Base(at.Path()) != unit.Name {
		return fmt.Errorf("the probe is in %s, and not in %s", at.Path(), unit.Name)
	}
	return s.copyDeviceFilter(s.node.Group(at))
}

// RunProbe is the helper of probe. It waits for the end of its input, and then prints the
// devices that it may open. It does not actually open them, because that would wake a GPU.
// It returns an exit status.
func RunProbe(paths []string) int {
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return 1
	}
	allowed := slices.DeleteFunc(paths, func(path string) bool { return unix.Access(path, unix.R_OK|unix.W_OK) != nil })
	if _, err := fmt.Print(strings.Join(allowed, "\x00")); err != nil {
		return 1
	}
	return 0
}
