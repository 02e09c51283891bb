package bus

import (
	"cmp"
	"reflect"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

func queueMethods() []method {
	return []method{
		{name: "Submit", in: []arg{"as argv", optionsArg}, out: []arg{"s id", "o path"}, run: submit, needsPID: true},
		{name: "ListPending", in: []arg{optionsArg}, out: []arg{"a(soa{sv}) jobs"}, run: listPending},
		{name: "GetQueue", out: []arg{"s json"}, run: getQueue},
		{name: "PauseQueue", in: []arg{"s reason", optionsArg}, run: withoutOptions(func(c *call) error {
			return c.manager.PauseQueue(c.ctx, c.caller, c.args[0].(string))
		})},
		{name: "ResumeQueue", in: []arg{optionsArg}, run: withoutOptions(func(c *call) error {
			return c.manager.ResumeQueue(c.ctx, c.caller)
		})},
	}
}

func submit(c *call) ([]any, error) {
	submission := api.Submission{Step: api.StepSpec{Command: api.Texts(c.args[0].([]string)...)}}
	if err := submitOptions(&submission).read(c); err != nil {
		return nil, err
	}
	result, err := c.manager.Submit(c.caller, submission)
	return []any{result.Record.Job, pathOf(result.Record.Job)}, err
}

func setHold(hold bool) func(*call) ([]any, error) {
	return withoutOptions(func(c *call) error {
		_, err := c.manager.Amend(c.ctx, c.caller, c.target(), api.Amendment{Hold: &hold})
		return err
	})
}

func requeue(c *call) ([]any, error) {
	filter, limits := api.Filter{Job: c.object.id}, api.Limits{}
	if err := requeueOptions(&filter, &limits).read(c); err != nil {
		return nil, err
	}
	// Refuse an empty filter, or an id that is empty by mistake would requeue every job.
	if reflect.ValueOf(filter).IsZero() {
		return nil, api.Errorf(api.InvalidArgument, "nothing is selected; give an id, or an option such as Label, UID or States")
	}
	requeued, err := c.manager.Requeue(c.ctx, c.caller, filter, limits)
	warnings := []string{}
	for _, warning := range requeued.Warnings {
		warnings = append(warnings, safetext.Line(warning))
	}
	return []any{append([]string{}, requeued.IDs...), uint32(requeued.Count), warnings}, err
}

// A pendingEntry is the D-Bus type (soa{sv}).
type pendingEntry struct {
	ID      string
	Path    dbus.ObjectPath
	Details map[string]dbus.Variant
}

// listPending lists the pending jobs. It charges the reply to the caller's memory budget as it grows.
func listPending(c *call) ([]any, error) {
	// An entry takes about this much in a message, apart from its long strings, and
	// several times as much in memory.
	const entryBytes, memoryPerByte = 320, 3
	filter := api.Filter{States: []api.State{api.Pending}}
	if err := listPendingOptions(&filter).read(c); err != nil {
		return nil, err
	}
	entries, total := []pendingEntry{}, 0
	err := c.manager.List(c.ctx, c.caller, filter, func(r api.Record) error {
		id := r.ID
		if r.Step == api.MainStep {
			id = r.Job
		}
		size := entryBytes + len(r.Name) + len(cmp.Or(r.Array, &api.Array{}).Indices)
		if total += size; total > maxReply {
			return api.Errorf(api.TooMany, `too many jobs are pending for one reply; select by Job, Label or UID, or use "stepmgr list --json"`)
		}
		entries = append(entries, pendingEntry{id, pathOf(id), details(r)})
		return c.claim.Grow(size * memoryPerByte)
	})
	return []any{entries}, err
}
