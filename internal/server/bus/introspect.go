package bus

import (
	"encoding/xml"
	"path"
	"sync"

	"github.com/godbus/dbus/v5"
	"github.com/godbus/dbus/v5/introspect"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

func introspectableInterface() *iface {
	return &iface{
		name:    "org.freedesktop.DBus.Introspectable",
		methods: []method{{name: "Introspect", out: []arg{"s xml_data"}, run: introspectObject}},
	}
}

// introspectObject describes an object, even a job or step that no longer exists. That way
// a client that walks the tree does not fail when a step ends during the walk.
func introspectObject(c *call) ([]any, error) {
	node := introspect.Node{Interfaces: []introspect.Interface{introspect.PeerData}}
	for _, i := range c.object.interfaces() {
		node.Interfaces = append(node.Interfaces, i.describe())
	}
	for _, name := range children(c.object, c.manager) {
		node.Children = append(node.Children, introspect.Node{Name: name})
	}
	document, err := xml.MarshalIndent(node, "", " ")
	return []any{introspect.IntrospectDeclarationString + string(document)}, err
}

func children(o object, m backend) []string {
	switch o.path {
	case "/":
		return []string{"org"}
	case "/org":
		return []string{path.Base(string(managerPath))}
	case managerPath:
		return []string{path.Base(string(jobsPath)), path.Base(string(stepsPath))}
	case jobsPath, stepsPath:
		var names []string
		for _, entry := range liveEntries(m, o.path == jobsPath, "") {
			names = append(names, path.Base(string(entry.Path)))
		}
		return names
	}
	return nil
}

// An entry is the D-Bus type (so).
type entry struct {
	ID   string
	Path dbus.ObjectPath
}

// listing serialises calls of liveEntries, because each call copies every live record.
var listing sync.Mutex

// liveEntries lists the live jobs, or the live steps of one job or of all.
func liveEntries(m backend, jobs bool, ofJob string) []entry {
	listing.Lock()
	defer listing.Unlock()
	entries := []entry{}
	for _, record := range m.Live(manager.Caller{}) {
		if jobs && record.Step == api.MainStep {
			entries = append(entries, entry{record.Job, pathOf(record.Job)})
		} else if !jobs && (ofJob == "" || record.Job == ofJob) {
			entries = append(entries, entry{record.ID, pathOf(record.ID)})
		}
	}
	return entries
}

func describeArgs(args []arg, direction string) []introspect.Arg {
	var described []introspect.Arg
	for _, a := range args {
		signature, name := a.split()
		described = append(described, introspect.Arg{Name: name, Type: signature, Direction: direction})
	}
	return described
}

func (i *iface) describe() introspect.Interface {
	described := introspect.Interface{Name: i.name}
	for _, m := range i.methods {
		described.Methods = append(described.Methods, introspect.Method{Name: m.name, Args: append(describeArgs(m.in, "in"), describeArgs(m.out, "out")...)})
	}
	for _, s := range i.signals {
		described.Signals = append(described.Signals, introspect.Signal{Name: s.name, Args: describeArgs(s.out, "")})
	}
	for _, p := range i.properties {
		described.Properties = append(described.Properties, introspect.Property{
			Name: p.name, Type: p.signature, Access: "read",
			Annotations: []introspect.Annotation{{Name: "org.freedesktop.DBus.Property.EmitsChangedSignal", Value: string(p.emits)}},
		})
	}
	return described
}
