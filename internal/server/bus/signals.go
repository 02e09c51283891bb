package bus

import (
	"errors"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
)

func managerSignals() []method {
	var signals []method
	for _, kind := range []api.EventType{api.EventJobNew, api.EventJobFinished, api.EventStepNew, api.EventStepFinished, api.EventStepStuck, api.EventOutOfMemory, api.EventMemoryPressure} {
		signals = append(signals, method{name: string(kind), out: []arg{"s id", "o path", "a{sv} details"}})
	}
	return signals
}

// emit sends an event's signals. Everyone may hear them, so they hold no command
// and no evidence.
func emit(conn *dbus.Conn, event api.Event) error {
	record := event.Record
	var err error
	if event.Type != api.EventJobNew && event.Type != api.EventJobFinished && event.Type != api.EventStepNew {
		changed := map[string]dbus.Variant{}
		for _, p := range recordProperties() {
			if p.emits == announced {
				changed[p.name] = p.get(nil, record)
			}
		}
		err = conn.Emit(pathOf(record.ID), propertiesName+".PropertiesChanged", Name+".Step", changed, []string{})
		if record.Step == api.MainStep {
			err = errors.Join(err, conn.Emit(pathOf(record.Job), propertiesName+".PropertiesChanged", Name+".Job", changed, []string{}))
		}
	}
	if event.Type == api.EventStepChanged {
		return err
	}
	return errors.Join(err, conn.Emit(managerPath, Name+".Manager."+string(event.Type), event.ID, pathOf(event.ID), details(record)))
}

// details leaves out what is not known.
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
	return known
}
