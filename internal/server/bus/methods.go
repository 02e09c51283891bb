package bus

import (
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
)

const optionsArg arg = "a{sv} options"

func managerInterface() *iface {
	created := []arg{"s id", "o path"}
	methods := []method{
		{name: "CreateJob", in: []arg{"s id", optionsArg}, out: created, run: createJob, needsPID: true},
		{name: "StartStep", in: []arg{"s job", "as argv", optionsArg}, out: created, run: startStep, needsPID: true},
		{name: "Enclose", in: []arg{"s job", "s name", "au pids", optionsArg}, out: created, run: enclose, needsPID: true},
	}
	for _, m := range targetMethods() {
		onObject := m.run
		m.in = slices.Concat([]arg{"s id"}, m.in)
		m.run = func(c *call) ([]any, error) {
			c.object.id, c.args = c.args[0].(string), c.args[1:]
			return onObject(c)
		}
		methods = append(methods, m)
	}
	return &iface{
		name: Name + ".Manager",
		methods: append(slices.Concat(methods, queueMethods()),
			method{name: "ListJobs", out: []arg{"a(so) jobs"}, run: list(true)},
			method{name: "ListSteps", out: []arg{"a(so) steps"}, run: list(false)},
			method{name: "GetJob", in: []arg{"s id"}, out: []arg{"o path"}, run: get(true)},
			method{name: "GetStep", in: []arg{"s id"}, out: []arg{"o path"}, run: get(false)},
			method{name: "GetNode", out: []arg{"s json"}, run: getNode},
			method{name: "GetStepByPID", in: []arg{"u pid"}, out: []arg{"o path"}, run: getStepByPID}),
		signals:    managerSignals(),
		properties: managerProperties(),
	}
}

func jobInterface() *iface {
	return &iface{name: Name + ".Job", methods: targetMethods(), properties: jobProperties()}
}

func stepInterface() *iface {
	return &iface{name: Name + ".Step", methods: targetMethods(), properties: stepProperties()}
}

// targetMethods are the methods of a job or step object. The Manager interface has each of
// them too, with an id as an extra first argument.
func targetMethods() []method {
	return []method{
		{name: "Cancel", in: []arg{optionsArg}, run: cancel},
		{name: "End", in: []arg{"au statuses", optionsArg}, run: end},
		{name: "Suspend", in: []arg{optionsArg}, run: withoutOptions(func(c *call) error {
			return c.manager.Suspend(c.ctx, c.caller, c.target())
		})},
		{name: "Resume", in: []arg{optionsArg}, run: withoutOptions(func(c *call) error {
			return c.manager.Resume(c.ctx, c.caller, c.target())
		})},
		{name: "Update", in: []arg{optionsArg}, run: update},
		{name: "Kill", in: []arg{"i signal", optionsArg}, run: withoutOptions(func(c *call) error {
			return c.manager.Signal(c.ctx, c.caller, c.target(), int(c.args[0].(int32)))
		})},
		{name: "Adopt", in: []arg{"u pid", optionsArg}, run: withoutOptions(func(c *call) error {
			_, err := c.manager.Adopt(c.caller, c.target(), int(c.args[0].(uint32)))
			return err
		})},
		{name: "Hold", in: []arg{optionsArg}, run: setHold(true)},
		{name: "Release", in: []arg{optionsArg}, run: setHold(false)},
		{name: "Requeue", in: []arg{optionsArg}, out: []arg{"as ids", "u count", "as warnings"}, run: requeue},
		{name: "Wait", in: []arg{optionsArg}, out: []arg{"s state", "i exit_status"}, run: wait},
		{name: "GetRecord", out: []arg{"s json"}, run: getRecord},
		{name: "GetStatus", out: []arg{"s json"}, run: getStatus},
	}
}

// withoutOptions makes a method that has neither options nor results.
func withoutOptions(act func(*call) error) func(*call) ([]any, error) {
	return func(c *call) ([]any, error) {
		if err := (options{}).read(c); err != nil {
			return nil, err
		}
		return nil, act(c)
	}
}

// target returns the job or step that the call is about. If the caller has passed an id to
// the Manager, the caller's own job with that id takes precedence. If the call is made on
// a job or step object, it means the live job with that id, because that is the one that
// ListJobs has shown.
func (c *call) target() api.Target {
	if c.object.path == managerPath {
		return api.Target{ID: c.object.id}
	}
	return c.manager.Holder(c.object.id)
}

func createJob(c *call) ([]any, error) {
	spec := api.JobSpec{ID: c.args[0].(string)}
	if err := jobOptions(&spec).read(c); err != nil {
		return nil, err
	}
	result, err := c.manager.CreateJob(c.caller, spec)
	return []any{result.Record.Job, pathOf(result.Record.Job)}, err
}

func startStep(c *call) ([]any, error) {
	spec := api.StepSpec{Job: c.args[0].(string), Command: api.Texts(c.args[1].([]string)...)}
	if err := stepOptions(&spec).read(c); err != nil {
		return nil, err
	}
	result, err := c.manager.Start(c.caller, spec)
	return []any{result.Record.ID, pathOf(result.Record.ID)}, err
}

func cancel(c *call) ([]any, error) {
	var settings cancelSettings
	err := cancelOptions(&settings).read(c)
	if err != nil {
		return nil, err
	}
	if grace := settings.grace(); settings.noBlock {
		_, err = c.manager.Cancel(c.ctx, c.caller, c.target(), grace)
	} else {
		_, err = c.manager.CancelAndWait(c.ctx, c.caller, c.target(), grace)
	}
	return nil, err
}

func update(c *call) ([]any, error) {
	var change api.Amendment
	var bestEffort bool
	err := updateOptions(&change, &bestEffort).read(c)
	if err != nil {
		return nil, err
	}
	if change.Priority != nil || change.Begin != nil {
		_, err = c.manager.Amend(c.ctx, c.caller, c.target(), change)
	} else {
		_, err = c.manager.Update(c.ctx, c.caller, c.target(), change.Limits, bestEffort)
	}
	return nil, err
}

func list(jobs bool) func(*call) ([]any, error) {
	return func(c *call) ([]any, error) { return []any{liveEntries(c.manager, jobs, "")}, nil }
}

func get(job bool) func(*call) ([]any, error) {
	return func(c *call) ([]any, error) {
		id := c.args[0].(string)
		if strings.Contains(id, ".") == job {
			return nil, api.Errorf(api.InvalidArgument, "%.80q is the wrong kind of id: GetJob takes JOB, and GetStep JOB.STEP", id)
		}
		_, err := c.manager.Identify(c.ctx, c.caller, api.Target{ID: id})
		return []any{pathOf(id)}, err
	}
}

func getStepByPID(c *call) ([]any, error) {
	id, err := c.manager.StepOf(int(c.args[0].(uint32)))
	return []any{pathOf(id)}, err
}
