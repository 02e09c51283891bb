package placement

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/stepmgr/stepmgr/migrate"
)

// These bound the cgroups in a delegated payload. Each costs the kernel memory for
// every CPU, and the manager reads them all whenever it lists the step's processes.
const (
	MaxDelegatedDepth   = 32
	MaxDelegatedCgroups = 1024
)

// ShareTasksWithRoot makes root the owner of a delegated site's TasksLeaf, and lets a group
// make cgroups in it. Under sudo, podman would move out of a cgroup that root does not own.
func (p *Placer) ShareTasksWithRoot(site Site, gid uint32) error {
	dir := string(p.Node.Group(site.Tasks()).Dirs()[0])
	return errors.Join(os.Chown(dir, 0, int(gid)), os.Chmod(dir, 0o775))
}

// LimitDelegated limits the number of cgroups in a delegated payload. The payload's owner
// can make cgroups there from outside the step too, and could otherwise keep the payload
// from being removed.
func (p *Placer) LimitDelegated(site Site, cgroups int) {
	if site.Delegated {
		_ = p.Node.Group(site.Payload()).Dirs()[0].Write("cgroup.max.descendants", strconv.Itoa(cgroups)) // It may have gone.
	}
}

// InStepsNamespace reports whether this process is in the cgroup namespace of a step. In
// such a namespace, cgroup paths do not name the job, so Enclosing cannot find it.
func InStepsNamespace() bool {
	layout, _ := migrate.Detect() // Without cgroups there is no step.
	v2, _ := layout.V2()
	tasks, _, visible := v2.Resolve("/" + TasksLeaf)
	return visible && tasks.Has("cgroup.procs")
}

// Delegate hands the empty payload of an open site to the job's owner, and returns the changed site.
func (p *Placer) Delegate(site Site, owner uint32) (Site, error) {
	site.Delegated = true
	payload, tasks := p.Node.Group(site.Payload()), p.Node.Group(site.Tasks())
	dir := payload.Dirs()[0]
	for _, do := range []func() error{
		func() error { return dir.Write("cgroup.max.depth", strconv.Itoa(MaxDelegatedDepth)) },
		func() error { return dir.Write("cgroup.max.descendants", strconv.Itoa(MaxDelegatedCgroups)) },
		payload.EnableControllers,
		tasks.Create,
		func() error { return tasks.Delegate(int(owner)) },
		func() error { return payload.Delegate(int(owner)) },
	} {
		if err := do(); err != nil {
			return site, fmt.Errorf("delegate the step's cgroup: %w", err)
		}
	}
	return site, nil
}
