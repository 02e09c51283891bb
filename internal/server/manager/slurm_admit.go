package manager

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/placement/slurm"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

const gpu = "gpu"

// jobInSlurm returns the id of our job for the step of Slurm that a request comes from, and
// makes that job if there is none. It returns "" if the request is for an ordinary new job.
func (m *Manager) jobInSlurm(request *startRequest) (string, error) {
	id, err := "", m.slurmObstacle(request)
	if err == nil && request.spec.NewJobID == "" {
		// The tasks of one step of Slurm often come at the same moment.
		made, failure, _ := m.slurmJobs.Do(request.from.SlurmStep, func() (any, error) { return m.findOrMakeSlurmJob(request) })
		id, err = made.(string), failure
	}
	switch {
	case api.CodeOf(err) != api.NoSlurmSteps:
	case m.placesDirectly() && m.mayCreate(request.ctx, request.caller) == nil:
		return "", nil // A job with direct placement also stays inside the Slurm job.
	case attached(request.spec):
		return "", api.Errorf(api.NoSlurmSteps, "%v, or pass --best-effort to run the command without a cgroup of its own", err)
	}
	return id, err
}

func (m *Manager) placesDirectly() bool {
	return m.placer.Systemd == nil || m.Settings().Placement == config.PlacementDirect
}

func noSlurmSteps(cause, remedy string) error {
	return api.Errorf(api.NoSlurmSteps, "this process is inside a Slurm job, and %s; %s", cause, remedy)
}

func (m *Manager) slurmObstacle(request *startRequest) error {
	switch {
	case !m.placer.System:
		return noSlurmSteps("only the system's manager can make cgroups there", "ask an administrator to install stepmgr's service on the node")
	case !m.Settings().SlurmSteps:
		return noSlurmSteps("this node has slurm.steps set to false", "ask an administrator to change that")
	case m.placer.Node.Layout.Mode != migrate.Unified:
		return noSlurmSteps("steps there need cgroup v2", "ask an administrator to move the node to it with \"stepmgr migrate plan\"")
	case m.placer.Systemd == nil:
		return noSlurmSteps("steps there need systemd", "use a node that runs it")
	case len(request.spec.Held) > 0 && !proc.InOwnPIDNamespace(request.caller.PID):
		return noSlurmSteps("it has a PID namespace of its own, where the manager cannot follow it", "run it without namespace/linux's CLONE_NEWPID, and outside containers")
	case request.from.SlurmStep == "":
		return noSlurmSteps("it is not among the tasks of a step", "run the command from the job's script or under srun")
	}
	return nil
}

func (m *Manager) findOrMakeSlurmJob(request *startRequest) (string, error) {
	ctx, cgroupPath := request.ctx, request.from.SlurmStep
	if main := m.jobBeside(cgroupPath); main != nil {
		// If the job is ending, wait until it has gone, and then make a new one.
		v, err := main.await(ctx, func(v *job.View) bool { return v.Phase == job.Running || v.Phase == job.Done })
		if err != nil {
			return "", api.Errorf(api.TimedOut, "job %s, the last one of this step of Slurm, is still ending; \"stepmgr why %[1]s\" tells what it waits for", main.runner.id)
		} else if v.Phase == job.Running {
			return main.runner.id, nil
		}
	}
	step, err := slurm.Find(ctx, m.placer.Node, cgroupPath)
	if errors.Is(err, slurm.ErrNotOwnedByRoot) {
		return "", noSlurmSteps(err.Error(), "run the command outside that cgroup")
	} else if errors.Is(err, slurm.ErrNoFreezer) {
		return "", noSlurmSteps(err.Error(), "ask an administrator to set ProctrackType in slurm.conf")
	} else if err != nil {
		return "", err
	}
	id := step.JobID()
	// A user may have chosen that id, or it may be held by a stuck job from before a requeue.
	for n := 2; m.Holder(id).Key != ""; n++ {
		id = step.JobID() + "+" + strconv.Itoa(n)
	}
	return id, m.makeSlurmJob(ctx, id, step, step.Owner(request.caller.UID))
}

// jobBeside returns the main step of the job that was made for the live step of Slurm with this
// cgroup, or nil. It ignores Slurm steps that have ended, because a requeued Slurm job can get
// the same cgroup again.
func (m *Manager) jobBeside(cgroupPath string) *step {
	m.mu.Lock()
	mains := slices.Collect(maps.Values(m.jobs))
	m.mu.Unlock()
	for _, main := range mains {
		if r := main.runner; r.inSlurm() && r.slurmStep().Cgroup == cgroupPath && !r.slurmStep().Ended() {
			return main
		}
	}
	return nil
}

// makeSlurmJob creates the job for a step of Slurm. It acts as root, so that the job's owner
// can neither raise its limits nor finish it.
func (m *Manager) makeSlurmJob(ctx context.Context, id string, of slurm.Step, owner uint32) error {
	settings, root := m.Settings(), Caller{UID: m.uid, PID: os.Getpid()}
	asked, err := of.Limits()
	if err != nil {
		return err
	}
	node := slurmNode(settings, true)
	if node.Online, err = hardware.OnlineCPUs(hardware.System()); err != nil {
		return err
	}
	gpus, err := of.Usable(ctx, m.placer.Systemd, node.Pool.Resources)
	if err != nil {
		return err
	} else if len(gpus) == 0 {
		node.Pool = gres.Pool{}
	} else {
		asked.Gres = new(strings.Join(mapped(gpus, func(r api.Resource) string { return gpu + "@" + strconv.Itoa(r.Index) }), ","))
	}
	limits, err := resources.NewRequest(asked, resources.NewJob, true, slurmPolicy(settings), node)
	if err != nil {
		return err
	}
	request := &startRequest{ctx: ctx, caller: root}
	_, err = m.startOnce(request, func(s *step) (api.Result, error) {
		start := job.Start{Request: m.request(ctx, root), JobID: id, Owner: owner, Key: request.spec.Key, Limits: limits}
		start.BestEffortFor = []string{string(cgroup.CPUs)} // Without cpusets, the tasks keep the affinity that Slurm has given them.
		return m.runNewJob(ctx, s, m.placer.PlanJobInSlurm(id, of.SlurmStep), start)
	})
	return err
}

// slurmPolicy returns the policy for a job inside a Slurm job. It has no defaults, ceilings or
// memory rule, because Slurm has already decided the job's resources.
func slurmPolicy(settings config.Config) resources.Policy {
	policy := commonPolicy(settings)
	policy.Memory, policy.Signal = config.Default().Memory, nil
	return policy
}

// slurmNode is the node as a job inside Slurm's sees it. It reserves nothing. Its pool has
// only GPUs: the configured ones, or else the cards that the node's drivers list.
func slurmNode(settings config.Config, withGPUs bool) resources.Node {
	node := resources.Node{InSlurm: true, Memory: hardware.Memory()}
	if withGPUs {
		entries := slices.DeleteFunc(slices.Clone(settings.Gres), func(e gres.Entry) bool { return e.Name != gpu })
		if len(entries) == 0 {
			entries = []gres.Entry{{Name: gpu, Detect: true}}
		}
		node.Pool = hardware.Pool(entries)
		node.Pool.Faults = nil // A missing card is no risk here, since Slurm's filter denies those of other jobs.
	}
	return node
}
