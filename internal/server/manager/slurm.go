package manager

import (
	"errors"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/placement/slurm"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
)

// inSlurm reports whether the job was made for one of Slurm's steps. It is false for a nil
// runner.
func (r *runner) inSlurm() bool { return r != nil && r.main.site().Slurm != nil }

func (r *runner) slurmStep() slurm.Step { return slurm.StepOf(r.m.placer.Node, r.main.site()) }

// mayTake checks that a process may be moved into this job. In addition to the checks of
// mayEnter, it refuses a process from another of Slurm's steps, which may have lower limits.
func (r *runner) mayTake(w callerCgroup, destination migrate.Location) error {
	if r.inSlurm() && w.Slurm && w.SlurmStep != r.slurmStep().Cgroup {
		return api.Errorf(api.AccessDenied, "job %s belongs to Slurm's step %s, and the process is in another; leave out --job", r.id, r.slurmStep())
	}
	return w.mayEnter(destination)
}

// checkSlurmMounts refuses tasks that would get the node's mounts in place of those that Slurm has given the job.
func (r *runner) checkSlurmMounts(request *startRequest) error {
	if !r.inSlurm() || len(request.spec.Command) == 0 || len(request.spec.Held) > 0 || proc.InOwnMountNamespace(request.caller.PID) {
		return nil
	} else if around := r.m.stepAround(request.from); around != nil && around.view().ForkedByAnchor() {
		return nil // stepmgr has made the caller's mounts.
	}
	return api.Errorf(api.InvalidArgument, "this process has mounts of its own, such as the private /tmp of a Slurm job, and a step that the manager starts would not see them; "+
		"leave out --detach and --delegate, and run it in the background with &")
}

// followSlurm ends the job when Slurm's step ends.
func (r *runner) followSlurm() {
	if r.slurmStep().AwaitEnd(r.main.life) == nil {
		r.main.post(job.EndedOutside{Cause: api.EndSlurmStep})
	}
}

// noticeSlurmEnd ends the job if Slurm's step has ended. Call it before reporting that a
// process has died, so that a kill by the guard is recorded with its true cause.
func (r *runner) noticeSlurmEnd() {
	if r.inSlurm() && r.slurmStep().Ended() {
		r.main.post(job.EndedOutside{Cause: api.EndSlurmStep})
	}
}

// awaitSlurmResume reports whether a start has failed only because Slurm had suspended the job.
// If so, it first waits until the job is resumed. The caller loses nothing by that, since it is
// frozen with the job, or has just been thawed.
func (r *runner) awaitSlurmResume(request *startRequest, err error) bool {
	if err == nil || !r.inSlurm() || request.from.Path == "" {
		return false
	}
	// A start also times out in a suspended job, because a frozen anchor cannot fork. That
	// start can be repeated only without held tasks, since the failure has ended those.
	timedOut := request.ctx.Err() != nil && len(request.spec.Held) == 0 && r.slurmStep().Suspended()
	if !timedOut && !errors.Is(err, job.ErrSuspendedBySlurm) {
		return false
	}
	_, err = r.main.await(r.m.life, func(v *job.View) bool { return v.Record.State != api.Suspended })
	return err == nil
}
