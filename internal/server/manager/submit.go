package manager

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/failpoint"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/core/queue"
	"github.com/stepmgr/stepmgr/internal/node/store"
)

const (
	// pendingTextBytes bounds how much of its command a pending job keeps in memory. The same
	// bound applies to its directory.
	pendingTextBytes = 512
	// leastStateBytes is the size of a submission's state on disk. Each dependency adds
	// bytesPerDependency.
	leastStateBytes    = 4 << 10
	bytesPerDependency = 160
	// maxIndicesText bounds the text of an array's indices, which each record and each save of
	// the array contains.
	maxIndicesText = 64 << 10
)

// Submit queues a detached job, or an array of them. It returns once that is safely on disk.
func (m *Manager) Submit(c Caller, asked api.Submission) (api.Result, error) {
	ctx, cancel := m.changeContext()
	defer cancel()
	asked.Step.Key = cmp.Or(asked.Step.Key, rand.Text())
	request, err := checkStart(ctx, c, asked.Step)
	if err = cmp.Or(checkCommand(asked.Step), checkSubmission(c, asked), err); err != nil {
		return api.Result{}, err
	}
	s := newSubmission(c, asked.Step)
	s.Priority, s.Begin, s.Retry, s.RetryMemory = asked.Priority, asked.Begin.UTC(), asked.Retry, asked.RetryMemory
	if s.Parts[0].Held = asked.Hold; asked.Hold {
		s.Parts[0].By = c.UID
	}
	if s.IsArray = asked.Array != ""; s.IsArray {
		if s.Parts[0].Indices, s.AtOnce, err = indices.ParseArray(asked.Array); err != nil {
			return api.Result{}, api.Errorf(api.InvalidArgument, "--array: %v", err)
		} else if s.Bytes = uint64(len(s.Parts[0].Indices.String())); s.Bytes > maxIndicesText {
			return api.Result{}, api.Errorf(api.TooMany, "--array: these indices take more than 64K to write as ranges; use one range, and have the command look up its work by the index")
		}
	}
	if request.from.Slurm {
		return api.Result{}, request.from.mayEnter(nil) // This error comes first, since joining the stepmgr group would not help.
	} else if err := cmp.Or(m.mayCreate(ctx, c), m.maySubmitFrom(request.from)); err != nil {
		return api.Result{}, err
	} else if err := m.awaitQueue(ctx); err != nil {
		return api.Result{}, err
	}
	if result, repeated, err := m.submitted(c, s.Key); repeated {
		return result, err
	} else if m.hasRun(ctx, s.Key) {
		return api.Result{}, errKeyInUse
	}
	command, warnings, err := m.prepareCommand(request, s)
	if err == nil {
		s.After, err = m.resolveDependencies(ctx, c, asked)
	}
	if err == nil {
		err = m.storeAndAccept(ctx, s, command)
	}
	if err != nil {
		return api.Result{}, err
	}
	result, _, err := m.submitted(c, s.Key)
	result.Warnings = slices.Concat(warnings, result.Warnings, m.queueWarnings())
	if notice := *m.notice.Load(); notice != "" {
		result.Warnings = append(result.Warnings, notice)
	}
	return result, err
}

// newSubmission returns one pending job without an id.
func newSubmission(c Caller, spec api.StepSpec) *queue.Submission {
	s := &queue.Submission{
		Key: spec.Key, Owner: c.UID, Name: spec.Label, Notes: spec.Notes, Command: job.RecordedCommand(spec.Command, pendingTextBytes),
		Tasks: cmp.Or(len(spec.Held), spec.Tasks), Submitted: now().Wall,
		Parts: []*queue.Part{{Indices: indices.Of(0), Terms: queue.Terms{Stage: queue.Pending, Attempt: 1, Limits: queue.LimitsOf(spec.Limits)}}},
	}
	if !attached(spec) {
		s.Directory = job.RecordedCommand([]api.Text{directoryOf(spec)}, pendingTextBytes)[0]
	}
	return s
}

// maySubmitFrom refuses a submission from inside a job, whose limits are meant to cover all
// that it starts. A job that was itself submitted is the exception, so that jobs can form a
// chain.
func (m *Manager) maySubmitFrom(from callerCgroup) error {
	around := m.stepAround(from)
	if around == nil {
		return from.mayEnter(nil)
	} else if _, submitted := queue.RequestKey(around.runner.main.key); !submitted {
		return api.Errorf(api.AccessDenied, "this process is inside job %s, and a submitted job would escape its limits; use \"stepmgr run --queue\" for a step, or submit from outside", around.runner.id)
	}
	return nil
}

// submitted returns the result of the submission with a key, if there is one.
func (m *Manager) submitted(c Caller, key string) (result api.Result, found bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.queue.ByKey(key)
	if s == nil {
		return result, false, nil
	}
	if m.queue.Accepted(key) == nil || s.Owner != c.UID || s.Attached != nil {
		return result, true, errKeyInUse
	}
	if at := slices.IndexFunc(s.After, queue.Dependency.Broken); at >= 0 {
		result.Warnings = []string{fmt.Sprintf("job %s is cancelled: %s", s.ID, s.After[at].Problem())}
	}
	result.Record = m.queue.Record(now(), s.Jobs())
	return result, true, nil
}

var errKeyInUse = api.Errorf(api.Exists, "another request has this key; choose keys at random")

// prepareCommand makes the checks that a start would, and reads what the tasks will inherit.
func (m *Manager) prepareCommand(request *startRequest, s *queue.Submission) (command store.Command, warnings []string, err error) {
	ctx, spec := request.ctx, request.spec
	spec.Patterns, spec.BestEffort = true, spec.BestEffort || m.settings.Load().QueueBestEffort
	resolved, err := m.checkQueuedJob(ctx, request.caller, s, spec)
	if err = cmp.Or(err, m.checkContainment(request, "")); err != nil {
		return command, nil, err
	}
	command = store.Command{Spec: spec}
	if m.stepAround(request.from) == nil {
		command.From = request.from.at
	}
	if command.Inheritance, err = m.readInheritance(request, s.Owner); err == nil {
		warnings, err = command.Inheritance.LostInQueue(ctx)
	}
	return command, append(warnings, resolved.Shortfalls(nil)...), err
}

// storeAndAccept gives a submission its id, saves it and makes it pending. It is not visible,
// and cannot start, before it is on disk.
func (m *Manager) storeAndAccept(ctx context.Context, s *queue.Submission, command store.Command) (err error) {
	if s.ID, err = m.numberJob(ctx, s.IsArray); err != nil {
		return notSubmitted(err)
	}
	file, err := store.SaveCommand(s.ID, command)
	if err != nil {
		return err
	}
	s.Bytes += uint64(len(file.Data) + len(strings.Join(s.Notes, ",")) + leastStateBytes + bytesPerDependency*len(s.After) + s.Parts[0].Indices.Bytes())
	m.mu.Lock()
	if err = errKeyInUse; m.queue.ByKey(s.Key) == nil {
		err = m.queue.Reserve(s)
	}
	saved := m.spool.next
	if err == nil {
		m.spool.commands[s], m.spool.changed[s] = file, true
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	err = m.awaitSave(saved)
	failpoint.Reach("queue-stored")
	m.changeQueueAndMaybeSchedule(func(now job.Instant) bool {
		if err != nil {
			m.queue.Remove(s)
			return false
		}
		m.followOutside(s)
		return m.queue.Accept(now, s)
	})
	if err != nil {
		// The write may still reach the disk. The removal follows it, but would be lost if the
		// manager restarted in between.
		return fmt.Errorf("%w. If the manager has restarted by then, first check that there is no job %s", notSubmitted(err), s.ID)
	}
	return nil
}

func notSubmitted(err error) error {
	return api.Errorf(api.Failed, "the job was not submitted, because %s; submit it again once that disk works and has room",
		strings.TrimSuffix(err.Error(), ", or give the job an --id"))
}
