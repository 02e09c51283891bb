package reach

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
)

// Create sends a request for a new job, or for a step of the job that this process is in. A
// user's job goes to the system's manager if that accepts it, and otherwise to the user's
// own manager. Inside a Slurm job, the user's own manager is asked only if it could work
// there.
func Create(request func(*client.Client) (api.Result, error)) (*client.Client, api.Result, error) {
	return create(request, "do this outside the Slurm job")
}

// CreateForRun is Create for an attached "stepmgr run", the only command that can work
// without a manager.
func CreateForRun(request func(*client.Client) (api.Result, error)) (*client.Client, api.Result, error) {
	return create(request, "pass --best-effort to run the command without a cgroup of its own")
}

// create implements both. If there is no manager to ask inside a Slurm job, its error
// suggests otherRemedy as an alternative to installing the service.
func create(request func(*client.Client) (api.Result, error), otherRemedy string) (*client.Client, api.Result, error) {
	manager := Node.Enclosing()
	if manager == nil {
		inSlurm, ownWorks := Node.InSlurmJob()
		onlySystem := inSlurm && !ownWorks
		if system := Node.System(); system != nil && listens(system) {
			result, err := request(system)
			if code := api.CodeOf(err); onlySystem || (code != api.MayNotCreate && (code != api.NoSlurmSteps || !ownWorks)) {
				return system, result, err
			}
		} else if onlySystem {
			return nil, api.Result{}, api.Errorf(api.NoSlurmSteps, "this process is inside a Slurm job, where only stepmgr's system service can make steps, and that does not run on this node; "+
				"have an administrator install the stepmgr package so that its service runs, or %s", otherRemedy)
		}
		manager = Node.Own()
	}
	result, err := request(manager)
	return manager, result, err
}

func (thisNode) InSlurmJob() (inside, ownWorks bool) {
	if os.Geteuid() == 0 {
		return false, false
	}
	at, _ := migrate.Locate(os.Getpid()) // A process without cgroups is in no job.
	if !placement.Enclosing(at).Slurm {
		return false, false
	}
	return true, ownPlacesBeneath(at)
}

// ownPlacesBeneath reports whether the user's own manager would put a job beneath a cgroup,
// and has permission to. That happens with old releases of Slurm, which give the job's
// cgroups to its user on cgroup v1.
func ownPlacesBeneath(at migrate.Location) bool {
	layout, err := migrate.Detect()
	if err != nil {
		return false
	}
	node := &migrate.Node{Layout: layout}
	writable, err := node.Writable(at)
	if err != nil {
		return false
	}
	// On cgroup v2, they give the user only the task's directory. Moving a process also needs
	// write access to its cgroup.procs.
	if v2 := node.Group(writable).V2(); v2 != nil && unix.Access(v2.Dir().File("cgroup.procs"), unix.W_OK) != nil {
		return false
	}
	// A scope of the user's systemd would lie outside the Slurm job, and is refused.
	own := paths.Own()
	settings, err := config.LoadFiles(own.Config, false)
	return !own.HasSystemd() || (err == nil && settings.Placement == config.PlacementDirect)
}
