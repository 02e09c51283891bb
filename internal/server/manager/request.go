package manager

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/node/users"
)

// CreateJob makes a job without a command. It lives until cancelled or out of time.
func (m *Manager) CreateJob(c Caller, spec api.JobSpec) (api.Result, error) {
	ctx, cancel := m.startContext()
	defer cancel()
	o, err := m.takeOrder(c, api.StepSpec{Key: spec.Key, NewJobID: spec.ID, Limits: spec.Limits, BestEffort: spec.BestEffort})
	if err != nil {
		return api.Result{}, err
	}
	if spec.Owner != "" {
		account, err := users.Lookup(ctx, spec.Owner)
		if err != nil {
			return api.Result{}, api.Errorf(api.InvalidArgument, "--owner: %v; check it with \"getent passwd\"", err)
		} else if !c.is(account.UID) {
			return api.Result{}, api.Errorf(api.AccessDenied, "only root may create a job for another user; leave out --owner")
		}
		o.owner = account.UID
	}
	return m.startJob(ctx, o)
}

// Start runs a command as a step. For held tasks it returns once they may be released.
func (m *Manager) Start(c Caller, spec api.StepSpec) (api.Result, error) {
	ctx, cancel := m.startContext()
	defer cancel()
	if err := checkCommand(spec); err != nil {
		return api.Result{}, err
	}
	o, err := m.takeOrder(c, spec)
	if err != nil {
		return api.Result{}, err
	}
	m.mu.Lock()
	around := m.stepAround(o.where)
	m.mu.Unlock()
	jobID := spec.Job
	if jobID == "" && spec.NewJobID == "" && around != nil {
		jobID = around.job.main.Record.Job
	}
	if jobID == "" {
		if spec.Name != "" {
			return api.Result{}, api.Errorf(api.InvalidArgument, "--step names a step of an existing job; give --job too, or name the new job with --id")
		}
		return m.startJob(ctx, o)
	}
	main, _, err := m.liveTarget(ctx, c, api.Target{ID: jobID})
	if err != nil {
		return m.startOnce(ctx, o, func() (*step, error) { return nil, err })
	}
	return m.startStep(ctx, o, main.job)
}

func (m *Manager) startStep(ctx context.Context, o order, j *job) (api.Result, error) {
	var err error
	if o.terms, err = m.readTerms(ctx, o.caller, j.main.Record.UID, o.spec.Limits, forNewStep); err != nil {
		return api.Result{}, err
	}
	j.shape.RLock()
	defer j.shape.RUnlock()
	return m.startOnce(ctx, o, func() (*step, error) { return m.admitStep(o, j) })
}

// startContext does not end with the caller's connection: a start that was
// begun is finished, and the caller can ask for it again by its key.
func (m *Manager) startContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(m.life, m.Settings().StartTimeout)
}

func (m *Manager) startJob(ctx context.Context, o order) (api.Result, error) {
	m.mu.Lock()
	around := m.stepAround(o.where)
	m.mu.Unlock()
	if around != nil {
		return api.Result{}, api.Errorf(api.AccessDenied, "this process is inside job %s, and a new job would escape its limits; leave out --id to add a step, or start the job from outside", around.Record.Job)
	}
	err := m.mayCreate(ctx, o.caller)
	if err == nil {
		o.terms, err = m.readTerms(ctx, o.caller, o.owner, o.spec.Limits, forNewJob)
	}
	if err != nil {
		return api.Result{}, err
	}
	return m.startOnce(ctx, o, func() (*step, error) { return m.admitJob(o) })
}

var errForeignKey = api.Errorf(api.Exists, "another user's step has this key; choose keys at random")

// startOnce admits and starts a step, unless the same request has made one
// already: that one is the answer then, whatever admit would say now.
func (m *Manager) startOnce(ctx context.Context, o order, admit func() (*step, error)) (api.Result, error) {
	for {
		s, refusal := admit()
		// Looking after admit leaves no gap, since a step is archived as it is unregistered.
		// An unreadable history must not keep jobs from starting.
		if past, err := m.store.ByKey(ctx, o.spec.Key); errors.Is(err, store.ErrKeyUsed) {
			m.withdraw(s)
			return api.Result{}, err
		} else if past != nil {
			m.withdraw(s)
			if past.Requester != o.caller.UID {
				return api.Result{}, errForeignKey
			}
			return api.Result{Record: past.Record, Environment: taskEnvironment(past.Record)}, nil
		}
		c, clashed := errors.AsType[clash](refusal)
		if refusal == nil {
			return m.launch(ctx, s, o)
		} else if !clashed {
			return api.Result{}, refusal
		}
		switch holder, err := m.outwait(ctx, c); {
		case err != nil:
			return api.Result{}, err
		case holder != nil && c.same && holder.Requester != o.caller.UID:
			return api.Result{}, errForeignKey
		case holder != nil && c.same:
			return m.result(holder), nil
		case holder != nil:
			name := holder.name()
			return api.Result{}, api.Errorf(api.Exists, "%s is still live; choose another name, or run \"stepmgr cancel %s\" first", name, name)
		}
	}
}

// withdraw takes back the admission of a step, if there is one, that has started nothing yet.
func (m *Manager) withdraw(s *step) {
	if s != nil && s.spareKey != "" {
		go m.undo(s, errors.New("the request was a repetition"))
	} else if s != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.unregister(s)
	}
}

// takeOrder checks what jobs and steps have in common.
func (m *Manager) takeOrder(c Caller, spec api.StepSpec) (order, error) {
	errs := []error{checkKey(spec.Key)}
	if spec.NewJobID != "" {
		errs = append(errs, api.CheckNewJobID(spec.NewJobID))
	}
	if spec.Name != "" {
		errs = append(errs, api.CheckNewStepName(spec.Name))
	}
	if spec.Job != "" && spec.NewJobID != "" {
		errs = append(errs, api.Errorf(api.InvalidArgument, "--id names a new job and --job an existing one; give only one"))
	}
	if strings.Contains(spec.Job, ".") {
		errs = append(errs, api.Errorf(api.InvalidArgument, "--job takes a job's id, not the step %.80q; name the new step with --step", spec.Job))
	}
	spec.Key = cmp.Or(spec.Key, rand.Text())
	where, err := locate(c.PID)
	return order{caller: c, where: where, spec: spec, owner: c.UID}, cmp.Or(append(errs, err)...)
}

// checkKey matters for safety too: a key names a file.
func checkKey(key string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	if key != "" && (len(key) < 16 || len(key) > 64 || strings.Trim(key, allowed) != "") {
		return api.Errorf(api.InvalidArgument, "bad key %.80q: use 16 to 64 letters and digits", key)
	}
	return nil
}

func checkCommand(spec api.StepSpec) error {
	size := 0
	for _, text := range slices.Concat(spec.Command, spec.Environment, spec.CallerEnvironment, []api.Text{spec.Directory, spec.Stdout, spec.Stderr}) {
		if bytes.IndexByte(text, 0) >= 0 {
			return api.Errorf(api.InvalidArgument, "%.80q holds a NUL byte, which no argument, variable or path can; remove it", text)
		}
		size += len(text) + 1
	}
	for _, entry := range spec.Environment {
		if bytes.IndexByte(entry, '=') < 1 {
			return api.Errorf(api.InvalidArgument, "%.80q is not a variable; write NAME=VALUE", entry)
		}
	}
	switch tasks := max(spec.Tasks, len(spec.Held)); {
	case len(spec.Command) == 0:
		return api.Errorf(api.InvalidArgument, "there is no command; give one after \"--\"")
	case size > api.MaxCommandBytes:
		return api.Errorf(api.TooMany, "the command and its environment take %d bytes, and at most %d are allowed; pass the data in a file", size, api.MaxCommandBytes)
	case spec.Tasks < 0 || tasks > api.MaxTasks:
		return api.Errorf(api.TooMany, "a step has 1 to %d tasks; use several steps", api.MaxTasks)
	case spec.Umask != nil && *spec.Umask > 0o777:
		return api.Errorf(api.InvalidArgument, "umask %#o is above 0777", *spec.Umask)
	}
	return nil
}
