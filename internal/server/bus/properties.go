package bus

import (
	"cmp"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/base/version"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

const propertiesName = "org.freedesktop.DBus.Properties"

// emission is the value of the annotation EmitsChangedSignal.
type emission string

const (
	constant  emission = "const"
	announced emission = "true"
	silent    emission = "false"
)

type property struct {
	name, signature string
	emits           emission
	get             func(backend, api.Record) dbus.Variant
}

func ofManager[T any](name string, emits emission, get func(backend, api.Record) T) property {
	var zero T
	return property{name, dbus.SignatureOf(zero).String(), emits, func(m backend, r api.Record) dbus.Variant {
		return dbus.MakeVariant(get(m, r))
	}}
}

func ofRecord[T any](name string, emits emission, get func(api.Record) T) property {
	return ofManager(name, emits, func(_ backend, r api.Record) T { return get(r) })
}

// counter makes a numeric property. As in systemd, MaxUint64 stands for "no limit" or "not known".
func counter(name string, emits emission, get func(api.Record) *uint64) property {
	return ofRecord(name, emits, func(r api.Record) uint64 { return *cmp.Or(get(r), new(uint64(math.MaxUint64))) })
}

func orEmpty[T ~string](text *T) string {
	if text == nil {
		return ""
	}
	return string(*text)
}

func orMinusOne(n *int) int32 { return int32(*cmp.Or(n, new(-1))) }

func usec(t *time.Time) uint64 {
	if t == nil || t.IsZero() {
		return 0
	}
	return uint64(t.UnixMicro())
}

func managerProperties() []property {
	return []property{
		ofManager("Version", constant, func(backend, api.Record) string { return version.Version }),
		ofManager("Mode", constant, func(m backend, _ api.Record) string { return m.Mode() }),
		ofManager("NJobs", silent, func(m backend, _ api.Record) uint32 { return uint32(m.Counts().Jobs) }),
		ofManager("NSteps", silent, func(m backend, _ api.Record) uint32 { return uint32(m.Counts().Steps) }),
		ofManager("NStuckSteps", silent, func(m backend, _ api.Record) uint32 { return uint32(m.Counts().Stuck) }),
		ofManager("NPendingJobs", silent, func(m backend, _ api.Record) uint32 { return uint32(m.Counts().Pending) }),
		ofManager("QueuePaused", silent, func(m backend, _ api.Record) bool { return m.QueuePaused() }),
	}
}

func jobProperties() []property {
	return append([]property{
		ofRecord("Id", constant, func(r api.Record) string { return r.Job }),
		ofManager("Steps", silent, func(m backend, r api.Record) []entry { return liveEntries(m, false, r.Job) }),
		counter("JobWallUSec", silent, func(r api.Record) *uint64 { return r.UsageOfJob().WallUSec }),
		counter("JobCPUUsageUSec", silent, func(r api.Record) *uint64 { return r.UsageOfJob().CPUUSec }),
		counter("JobMemoryCurrent", silent, func(r api.Record) *uint64 { return r.UsageOfJob().MemoryBytes }),
		counter("JobMemoryPeak", silent, func(r api.Record) *uint64 { return r.UsageOfJob().MemoryPeakBytes }),
	}, recordProperties()...)
}

func stepProperties() []property {
	return append([]property{
		ofRecord("Id", constant, func(r api.Record) string { return r.ID }),
		ofRecord("Name", constant, func(r api.Record) string { return r.Step }),
		ofRecord("Job", constant, func(r api.Record) entry { return entry{r.Job, pathOf(r.Job)} }),
	}, recordProperties()...)
}

func recordProperties() []property {
	oom := func(r api.Record) *api.OOM { return cmp.Or(r.OOM, &api.OOM{Kills: math.MaxUint64}) }
	return append([]property{
		ofRecord("UID", constant, func(r api.Record) uint32 { return r.UID }),
		ofRecord("Label", constant, func(r api.Record) string { return safetext.Line(r.Name) }),
		// These are private, so their changes are not announced: every user can receive the signals.
		ofRecord("Command", silent, func(r api.Record) []string { return append([]string{}, r.Command...) }),
		ofRecord("Notes", silent, func(r api.Record) []string { return append([]string{}, r.Notes...) }),
		ofRecord("WorkingDirectory", silent, func(r api.Record) string { return safetext.Line(r.Directory) }),
		ofRecord("StandardOutput", silent, func(r api.Record) string { return safetext.Line(r.Output) }),
		ofRecord("StandardError", silent, func(r api.Record) string { return safetext.Line(r.ErrorOutput) }),
		ofRecord("OutputKept", silent, func(r api.Record) bool { return r.OutputKept }),
		ofRecord("Unit", announced, func(r api.Record) string { return orEmpty(r.Unit) }),
		ofRecord("ControlGroup", announced, func(r api.Record) string { return safetext.Line(r.Cgroup) }),
		ofRecord("StartedUSec", announced, func(r api.Record) uint64 { return usec(&r.Started) }),
		// Programs that are older than the queue must not take a pending job for a finished one.
		ofRecord("State", announced, func(r api.Record) string { return string(r.ToWire().State) }),
		ofRecord("EndedUSec", announced, func(r api.Record) uint64 { return usec(r.Ended) }),
		ofRecord("ExitCode", announced, func(r api.Record) int32 { return orMinusOne(r.ExitCode) }),
		ofRecord("Signal", announced, func(r api.Record) int32 { return orMinusOne(r.Signal) }),
		ofRecord("OOMKills", announced, func(r api.Record) uint64 { return oom(r).Kills }),
		ofRecord("OOMCause", announced, func(r api.Record) string { return orEmpty(oom(r).Cause) }),
		counter("MemoryMax", announced, func(r api.Record) *uint64 { return r.Limits.MemoryBytes }),
		counter("MemorySwapMax", announced, func(r api.Record) *uint64 { return r.Limits.SwapBytes }),
		ofRecord("AllowedCPUs", announced, func(r api.Record) string { return orEmpty(r.Limits.CPUSet) }),
		counter("CPUQuotaPercent", announced, func(r api.Record) *uint64 { return r.Limits.CPUQuotaPercent }),
		counter("TasksMax", announced, func(r api.Record) *uint64 { return r.Limits.Pids }),
		counter("CPUs", announced, func(r api.Record) *uint64 { return r.Limits.CPUs }),
		ofRecord("IOMax", announced, func(r api.Record) string { return orEmpty(r.Limits.IOMax) }),
		ofRecord("Gres", announced, func(r api.Record) string { return orEmpty(r.Limits.Gres) }),
		ofRecord("GPUEnvironment", announced, func(r api.Record) []string { return append([]string{}, r.GPUEnvironment...) }),
		counter("TimeLimitUSec", announced, func(r api.Record) *uint64 { return r.Limits.TimeUSec }),
		ofRecord("OnOOM", announced, func(r api.Record) string { return string(onOOM(r.Limits)) }),
		ofRecord("TimeLimitSignal", announced, func(r api.Record) string {
			return signals.FormatWarning(*cmp.Or(r.Limits.Signal, new(api.Warning)))
		}),
		ofRecord("PrivateTmp", announced, func(r api.Record) bool { return limits.On(r.Limits.PrivateTmp) }),
		counter("PrivateTmpMax", announced, func(r api.Record) *uint64 { return r.Limits.PrivateTmpBytes }),
		ofRecord("Delegate", announced, func(r api.Record) bool { return limits.On(r.Limits.Delegate) }),
		ofRecord("Contain", announced, func(r api.Record) bool { return limits.On(r.Limits.Contain) }),
		ofRecord("Escapes", announced, func(r api.Record) uint32 { return uint32(r.Escapes) }),
		ofRecord("Escaped", silent, escapedProcesses),
		ofRecord("Unenforced", announced, func(r api.Record) []string { return append([]string{}, r.Unenforced...) }),
		counter("WallUSec", silent, func(r api.Record) *uint64 { return r.Usage.WallUSec }),
		counter("CPUUsageUSec", silent, func(r api.Record) *uint64 { return r.Usage.CPUUSec }),
		counter("MemoryCurrent", silent, func(r api.Record) *uint64 { return r.Usage.MemoryBytes }),
		counter("MemoryPeak", silent, func(r api.Record) *uint64 { return r.Usage.MemoryPeakBytes }),
	}, queueProperties()...)
}

// An escapedProcess is an api.Escape on the bus.
type escapedProcess struct {
	PID          uint32
	Comm, Cgroup string
}

func escapedProcesses(r api.Record) []escapedProcess {
	escaped := []escapedProcess{}
	for _, e := range r.Escaped {
		escaped = append(escaped, escapedProcess{uint32(e.PID), safetext.Line(e.Comm), safetext.Line(e.Cgroup)})
	}
	return escaped
}

func onOOM(l api.Limits) api.OOMAction {
	if limits.KillsStep(l) {
		return api.OOMKill
	}
	return *cmp.Or(l.OnOOM, new(api.OOMContinue))
}

func queueProperties() []property {
	waits := func(r api.Record) *api.Wait { return cmp.Or(r.Pending, new(api.Wait)) }
	array := func(r api.Record) *api.Array { return cmp.Or(r.Array, new(api.Array)) }
	return []property{
		ofRecord("Pending", announced, func(r api.Record) bool { return r.State == api.Pending }),
		ofRecord("SubmittedUSec", announced, func(r api.Record) uint64 { return usec(r.Submitted) }),
		ofRecord("Priority", announced, func(r api.Record) int32 { return int32(r.Priority) }),
		ofRecord("Attempt", announced, func(r api.Record) uint32 { return uint32(max(1, r.Attempt)) }),
		ofRecord("PendingReason", silent, func(r api.Record) string { return string(waits(r).Reason) }),
		ofRecord("PendingResource", silent, func(r api.Record) string { return waits(r).Resource }),
		ofRecord("PendingDetail", silent, func(r api.Record) string { return safetext.Line(waits(r).Detail) }),
		ofRecord("BeginUSec", silent, func(r api.Record) uint64 { return usec(waits(r).Begin) }),
		ofRecord("ExpectedStartUSec", silent, func(r api.Record) uint64 { return usec(waits(r).ExpectedStart) }),
		ofRecord("ArrayId", constant, func(r api.Record) string { return array(r).ID }),
		ofRecord("ArrayIndex", constant, func(r api.Record) int32 { return orMinusOne(array(r).Index) }),
		ofRecord("ArrayIndices", constant, func(r api.Record) string { return array(r).Indices }),
		ofRecord("ArrayCount", constant, func(r api.Record) uint32 { return uint32(array(r).Count) }),
		ofRecord("ArrayStates", silent, func(r api.Record) map[string]uint32 {
			counts := map[string]uint32{}
			for state, count := range array(r).States {
				counts[string(state)] = uint32(count)
			}
			return counts
		}),
	}
}

func propertiesInterface() *iface {
	return &iface{
		name: propertiesName,
		methods: []method{
			{name: "Get", in: []arg{"s interface_name", "s property_name"}, out: []arg{"v value"}, run: getProperty},
			{name: "GetAll", in: []arg{"s interface_name"}, out: []arg{"a{sv} props"}, run: func(c *call) ([]any, error) {
				values, err := readProperties(c)
				return []any{values}, err
			}},
			{name: "Set", in: []arg{"s interface_name", "s property_name", "v value"}, run: func(*call) ([]any, error) {
				return nil, standardError("PropertyReadOnly", "all properties are read-only; use Update")
			}},
		},
		signals: []method{{name: "PropertiesChanged", out: []arg{"s interface_name", "a{sv} changed_properties", "as invalidated_properties"}}},
	}
}

func getProperty(c *call) ([]any, error) {
	values, err := readProperties(c)
	value, known := values[c.args[1].(string)]
	if err == nil && !known {
		err = standardError("UnknownProperty", "there is no property %.80q; \"busctl introspect\" lists them", c.args[1])
	}
	return []any{value}, err
}

func readProperties(c *call) (map[string]dbus.Variant, error) {
	values := map[string]dbus.Variant{}
	if name := c.args[0].(string); name != "" && name != c.object.own.name {
		if !strings.HasPrefix(name, "org.freedesktop.DBus.") {
			return nil, standardError("UnknownInterface", "%s has no interface %.80q", c.object.path, name)
		}
		return values, nil
	}
	var record api.Record
	if c.object.id != "" {
		// A job's properties are all in the head of its record, so stop before its steps are read.
		enough := errors.New("the head has been read")
		keepHead := func(head api.Record) error {
			record = head
			return enough
		}
		if err := c.manager.VisitJob(c.ctx, c.caller, c.target(), keepHead, nil); !errors.Is(err, enough) {
			return nil, err
		}
	}
	for _, p := range c.object.own.properties {
		values[p.name] = p.get(c.manager, record)
	}
	return values, nil
}
