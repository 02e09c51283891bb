package manager

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/private"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/spawn/execfail"
	"github.com/stepmgr/stepmgr/internal/node/spawn/handover"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// Opening a detached command's files can hang. execTimeout bounds the wait for the command's
// exec, and explainTimeout bounds the search for the cause if the exec has failed.
const (
	execTimeout    = 2 * time.Second
	explainTimeout = 5 * time.Second
)

func (s *step) spawn(start *startRequest) (spawned job.Spawned) {
	start.namespaceSpec = s.planNamespaces(start)
	if v := s.view(); v.ForkedByAnchor() {
		if err := s.prepareTasks(start, v, &spawned); err != nil {
			return job.Spawned{Err: err}
		}
	}
	if start.anchor, spawned.Err = s.m.launcher.Start(start.ctx, start.tasks); spawned.Err != nil {
		return spawned
	}
	failpoint.Reach("start-anchor")
	s.anchor, spawned.Anchor = start.anchor.Process, start.anchor.Process.ID()
	// Make the anchor immune, since its death would lose the step's counters. If that fails and
	// it is killed, the record says that they are unknown.
	s.anchorSpared = proc.SetOOMScoreAdj(s.anchor.PID(), proc.OOMNever) == nil
	if len(start.spec.Held) > 0 {
		if s.tasks, s.client, spawned.Err = s.runner.pinHeld(start.caller, start.spec.Held); spawned.Err == nil {
			s.heldMasks = readMasks(s.tasks)
			spawned.Tasks, spawned.Client = idsOf(s.tasks), new(s.client.ID())
		}
	} else if start.spec.Relay != nil {
		if s.client, spawned.Err = pinClient(start.caller); spawned.Err == nil {
			spawned.Client = new(s.client.ID())
		}
	}
	return spawned
}

// prepareTasks describes the tasks that the anchor is to fork.
func (s *step) prepareTasks(start *startRequest, v *job.View, spawned *job.Spawned) (err error) {
	if !start.inherited {
		if start.inheritance, err = s.m.readInheritance(start, v.TaskUID()); err != nil {
			return err
		}
	}
	if start.namespaceSpec != nil {
		s.adaptInheritance(start)
	}
	if start.tasks, err = s.m.describeTasks(start, v.Record, v.TaskUID()); err != nil {
		return err
	} else if !v.Relayed {
		return s.directOutput(start, v.Record, spawned)
	}
	start.tasks.Argv = handover.Command(start.tasks.Argv)
	start.tasks.Detach.Input, start.tasks.Detach.Files = int(start.spec.Relay.Fd()), []hold.Files{{Stdout: os.DevNull}}
	return nil
}

// mapped returns what convert makes of each item.
func mapped[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func idsOf(processes []*proc.Handle) []job.ProcessID { return mapped(processes, (*proc.Handle).ID) }
func openAll(ids []job.ProcessID) []*proc.Handle     { return mapped(ids, proc.Open) }
func texts(raw []api.Text) []string {
	return mapped(raw, func(text api.Text) string { return string(text) })
}

// describeTasks describes tasks that run as a user.
func (m *Manager) describeTasks(request *startRequest, record api.Record, uid uint32) (hold.Spec, error) {
	spec, inherited := request.spec, request.inheritance
	attributes, err := inherited.Attributes()
	if err != nil {
		return hold.Spec{}, err
	}
	detach := &hold.Detach{
		UID:    uid,
		SetIDs: m.placer.System, GID: inherited.GID, Groups: inherited.Groups,
		Umask:      *cmp.Or(spec.Umask, &inherited.Umask),
		Attributes: attributes,
		Dir:        cmp.Or(string(spec.Directory), "/"),
	}
	// Never pass the caller's environment to another user's process, since it may hold secrets.
	env := texts(spec.CallerEnvironment)
	if request.caller.UID != uid {
		env = nil
	}
	if env == nil || (detach.SetIDs && !inherited.Whole) {
		account, err := m.logins.Lookup(request.ctx, uid)
		if err != nil {
			return hold.Spec{}, err
		}
		if !inherited.Whole {
			detach.GID, detach.Groups = account.GID, account.GIDs
		}
		if env == nil {
			env = []string{"HOME=" + account.Home, "USER=" + account.Name, "LOGNAME=" + account.Name, "SHELL=" + account.Shell, "PATH=" + users.LoginPath}
		}
	}
	result := job.Result(record)
	// The record has no pids yet, so the result lacks the variable with the number of tasks.
	tasks := max(spec.Tasks, 1)
	added := append(result.Environment, job.TaskCountVariable+"="+strconv.Itoa(tasks))
	if limits.On(record.Limits.Contain) {
		added = append(added, private.Environment(m.abilities.Delegation)...)
	}
	env = lastOfEachName(slices.Concat(private.WithoutEnvironment(result.WithoutStale(env)), texts(spec.Environment), added))
	return hold.Spec{Tasks: tasks, Argv: texts(spec.Command), Env: env, Detach: detach}, nil
}

func lastOfEachName(env []string) []string {
	place := map[string]int{}
	var unique []string
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		if at, seen := place[name]; seen {
			unique[at] = entry
		} else {
			place[name], unique = len(unique), append(unique, entry)
		}
	}
	return unique
}

func (s *step) openScope(start *startRequest, a job.OpenScope) job.ScopeOpened {
	failpoint.Reach("start-intent")
	if err := start.keepAnchor(); err != nil {
		return job.ScopeOpened{Err: err}
	}
	site, err := s.runner.driver.Open(start.ctx, s.site(), placement.Request{
		JobID: s.runner.id, StepID: s.view().Record.ID, Anchor: s.anchor.PID(),
		JobLimits: a.JobLimits, StopTimeout: a.StopTimeout, Vacate: s.m.settings.Load().MoveProcesses,
	})
	if err != nil {
		return job.ScopeOpened{Err: err}
	}
	failpoint.Reach("start-scope")
	s.setSite(site)
	return job.ScopeOpened{Cgroup: site.Payload().Path(), Unit: s.runner.driver.Traits(site).Unit, Err: s.contain(start)}
}

// keepAnchor tells the anchor to outlive the manager, and where it will find the step's namespaces.
func (start *startRequest) keepAnchor() (err error) {
	if start.namespaceSpec == nil {
		return start.anchor.Stay()
	} else if start.namespaces, err = private.Reserve(); err != nil {
		return err
	}
	return start.anchor.Stay(start.namespaces.Paths()...)
}

func (s *step) forkTasks(start *startRequest) (forked job.TasksForked) {
	s.tasks, forked.Err = start.anchor.Fork(start.ctx)
	failpoint.Reach("start-forked")
	if forked.Err == nil && len(s.tasks) > 0 {
		forked.Warnings, forked.Err = s.applyInheritance(start)
	}
	switch pids := s.runner.main.view().Record.Limits.Pids; {
	case errors.Is(forked.Err, anchor.ErrNoPids) && pids != nil:
		forked.Err = noRoomForPids("job "+s.runner.id, *pids)
	case errors.Is(forked.Err, anchor.ErrNoPids):
		forked.Err = api.Errorf(api.TooMany, "%v; start fewer, or raise TasksMax of the units above the job, or ulimit -u", forked.Err)
	case errors.Is(forked.Err, anchor.ErrNoMemory):
		forked.Err = api.Errorf(api.NoMemory, "job %s has no memory left for the step's tasks; start fewer, remove its files in /dev/shm and other tmpfs, or give it more with --mem", s.runner.id)
	}
	forked.Tasks = idsOf(s.tasks)
	return forked
}

// releaseTasks lets the held tasks run. It returns why the command did not run, or "". start is
// nil after a restart of the manager.
func (s *step) releaseTasks(start *startRequest) (problem string) {
	err := proc.RetryShortage(s.life, func() error { return anchor.Release(s.anchor) })
	if err != nil && !s.anchor.Exited() {
		_ = s.killTasks() // If this fails, the step's end kills them.
		return "cannot release the command: " + err.Error()
	} else if start == nil {
		return ""
	}
	failpoint.Reach("start-released")
	ctx, cancel := context.WithTimeout(s.life, execTimeout)
	defer cancel()
	if failure, failed := start.anchor.Failure(ctx); failed {
		ctx, cancel := context.WithTimeout(s.life, explainTimeout)
		defer cancel()
		return execfail.Explain(ctx, failure, start.tasks)
	}
	return ""
}

// killTasks kills the tasks by pid. That also works before they are in the payload, and after
// root has moved them out of it.
func (s *step) killTasks() (err error) {
	for _, task := range s.tasks {
		err = cmp.Or(err, task.Signal(unix.SIGKILL))
	}
	return err
}

func (s *step) awaitTasks(ctx context.Context) (err error) {
	for _, task := range s.tasks {
		err = cmp.Or(err, task.Wait(ctx))
	}
	return err
}

// undo ends the processes of a failed start. It kills them by pid and never by cgroup, since
// the start may have failed because somebody else has a scope of that name.
func (s *step) undo() error {
	s.monitor.stopWatching()
	err := s.killTasks()
	if err == nil {
		err = cmp.Or(s.awaitTasks(s.life), anchor.Discard(s.life, s.anchor))
	}
	if err == nil {
		s.removePrivateDirs()
		s.m.placer.LimitDelegated(s.site(), 0)
		err = s.runner.driver.Abandon(s.life, s.site())
	}
	if err == nil {
		// Reap the anchor last. Until now a slow systemd could still have moved its pid into
		// the scope, so the pid must not be reused earlier.
		s.anchor.Reap()
	}
	return err
}
