package bus

import (
	"errors"
	"slices"
	"sync"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

func managerSignals() []method {
	var signals []method
	for _, kind := range []api.EventType{
		api.EventJobQueued, api.EventJobChanged, api.EventJobNew, api.EventJobFinished,
		api.EventStepNew, api.EventStepFinished, api.EventStepStuck, api.EventOutOfMemory, api.EventMemoryPressure,
	} {
		signals = append(signals, method{name: string(kind), out: []arg{"s id", "o path", "a{sv} details"}})
	}
	return signals
}

// emit sends an event's signals. Every user can receive them, so they contain neither the
// command nor the details of stuck tasks.
func emit(conn *dbus.Conn, event api.Event) error {
	err := errors.Join(announceProperties(conn, event), invalidateArray(conn, event))
	if event.Type == api.EventStepChanged {
		return err
	}
	return errors.Join(err, conn.Emit(managerPath, Name+".Manager."+string(event.Type), event.ID, pathOf(event.ID), details(event.Record)))
}

const propertiesChanged = propertiesName + ".PropertiesChanged"

// announcedProperties returns the properties of a record whose changes are signalled.
var announcedProperties = sync.OnceValue(func() []property {
	return slices.DeleteFunc(recordProperties(), func(p property) bool { return p.emits != announced })
})

// changesProperties reports whether an event changes the properties of objects that already existed.
func changesProperties(event api.Event) bool {
	record := event.Record
	switch {
	case record.Array != nil && record.Array.Index == nil:
		return false // The record covers only a part of an array, but the object stands for the whole array.
	case event.Type == api.EventJobNew:
		return false
	case event.Type == api.EventStepNew:
		return record.Submitted != nil
	case event.Type == api.EventJobFinished:
		return record.NeverRan() // If the job ran, its StepFinished event has announced the changes.
	case event.Type == api.EventJobQueued:
		return record.Attempt > 1
	}
	return true
}

func announceProperties(conn *dbus.Conn, event api.Event) error {
	if !changesProperties(event) {
		return nil
	}
	record, changed := event.Record, map[string]dbus.Variant{}
	for _, p := range announcedProperties() {
		changed[p.name] = p.get(nil, record)
	}
	err := conn.Emit(pathOf(record.ID), propertiesChanged, Name+".Step", changed, []string{})
	if record.Step == api.MainStep {
		err = errors.Join(err, conn.Emit(pathOf(record.Job), propertiesChanged, Name+".Job", changed, []string{}))
	}
	return err
}

// invalidateArray tells clients to read an array's properties again. It cannot send the
// new values, because no event holds the whole array.
func invalidateArray(conn *dbus.Conn, event api.Event) error {
	ofJobs := []api.EventType{api.EventJobQueued, api.EventJobChanged, api.EventJobNew, api.EventJobFinished}
	if event.Record.Array == nil || !slices.Contains(ofJobs, event.Type) {
		return nil
	}
	var stale []string
	for _, p := range announcedProperties() {
		stale = append(stale, p.name)
	}
	return conn.Emit(pathOf(event.Record.Array.ID), propertiesChanged, Name+".Job", map[string]dbus.Variant{}, stale)
}

// details returns the dictionary that describes a record in signals and in ListPending. It
// omits the values that are not known.
func details(r api.Record) map[string]dbus.Variant {
	known := map[string]dbus.Variant{"State": dbus.MakeVariant(string(r.State)), "UID": dbus.MakeVariant(r.UID)}
	if r.State.Final() {
		known["ExitStatus"] = dbus.MakeVariant(int32(r.ExitStatus()))
	}
	if r.ExitCode != nil {
		known["ExitCode"] = dbus.MakeVariant(int32(*r.ExitCode))
	}
	if r.Signal != nil {
		known["Signal"] = dbus.MakeVariant(int32(*r.Signal))
	}
	if r.OOM != nil && r.OOM.Kills > 0 {
		known["OOMKills"], known["OOMCause"] = dbus.MakeVariant(r.OOM.Kills), dbus.MakeVariant(string(*r.OOM.Cause))
		if r.OOM.LimitBytes != nil {
			known["OOMLimit"] = dbus.MakeVariant(*r.OOM.LimitBytes)
		}
	}
	if r.Name != "" {
		known["Label"] = dbus.MakeVariant(safetext.Line(r.Name))
	}
	if r.Submitted != nil {
		known["Priority"], known["Attempt"] = dbus.MakeVariant(int32(r.Priority)), dbus.MakeVariant(uint32(max(1, r.Attempt)))
	}
	if r.Pending != nil {
		known["PendingReason"] = dbus.MakeVariant(string(r.Pending.Reason))
	}
	if r.NeverRan() {
		known["NeverRan"] = dbus.MakeVariant(true)
	}
	if array := r.Array; array != nil {
		known["ArrayId"], known["ArrayIndices"] = dbus.MakeVariant(array.ID), dbus.MakeVariant(array.Indices)
		known["ArrayCount"] = dbus.MakeVariant(uint32(array.Count))
	}
	return known
}
