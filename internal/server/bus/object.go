package bus

import (
	"context"
	"encoding/hex"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/server/budget"
	"github.com/stepmgr/stepmgr/internal/server/manager"
)

const (
	managerPath dbus.ObjectPath = "/org/stepmgr1"
	jobsPath                    = managerPath + "/job"
	stepsPath                   = managerPath + "/step"
	// maxLabel is longer than any escaped id.
	maxLabel = 512
)

// An iface describes one interface, for dispatch and for introspection alike.
type iface struct {
	name       string
	methods    []method
	signals    []method
	properties []property
}

// An arg is "SIGNATURE name".
type arg string

type method struct {
	name    string
	in, out []arg
	run     func(*call) ([]any, error)
	// needsPID is true for a method that starts something, and so needs the caller's pid.
	needsPID bool
}

func (a arg) split() (signature, name string) {
	signature, name, _ = strings.Cut(string(a), " ")
	return signature, name
}

func (m method) signature() (all string) {
	for _, a := range m.in {
		signature, _ := a.split()
		all += signature
	}
	return all
}

// A call is a method call in progress. Its arguments are known to match the method's signature.
type call struct {
	ctx     context.Context
	manager backend
	caller  manager.Caller
	claim   *budget.Claim
	object  object
	args    []any
}

// An object is the manager, a job, a step, or a node above them.
type object struct {
	path dbus.ObjectPath
	// own is the object's own interface. It is nil for a node that only has children.
	own *iface
	// id is the id of the job or step.
	id string
}

// pathOf returns the object path for a job's or a step's id.
func pathOf(id string) dbus.ObjectPath {
	parent := jobsPath
	if strings.Contains(id, ".") {
		parent = stepsPath
	}
	return parent + "/" + dbus.ObjectPath(systemd.PathBusEscape(id))
}

func objectAt(path dbus.ObjectPath) (object, error) {
	switch path {
	case managerPath:
		return object{path: path, own: managerInterface()}, nil
	case "/", "/org", jobsPath, stepsPath:
		return object{path: path}, nil
	}
	label := string(path[strings.LastIndexByte(string(path), '/')+1:])
	id := unescape(label[:min(len(label), maxLabel)])
	if _, step, err := api.SplitID(id); err != nil || pathOf(id) != path {
		return object{}, standardError("UnknownObject", "there is no object %.200q; GetJob and GetStep return the paths", path)
	} else if step == "" {
		return object{path, jobInterface(), id}, nil
	}
	return object{path, stepInterface(), id}, nil
}

func unescape(label string) string {
	parts := strings.Split(label, "_")
	for i, part := range parts[1:] {
		if char, err := hex.DecodeString(part[:min(2, len(part))]); err == nil && len(char) == 1 {
			parts[1+i] = string(char) + part[2:]
		}
	}
	return strings.Join(parts, "")
}

func (o object) interfaces() []*iface {
	if o.own == nil {
		return []*iface{introspectableInterface()}
	}
	return []*iface{introspectableInterface(), propertiesInterface(), o.own}
}

// method finds a method. A call may leave out the interface.
func (o object) method(interfaceName, name string) (method, error) {
	known := interfaceName == ""
	for _, i := range o.interfaces() {
		if interfaceName != "" && i.name != interfaceName {
			continue
		}
		known = true
		if at := slices.IndexFunc(i.methods, func(m method) bool { return m.name == name }); at >= 0 {
			return i.methods[at], nil
		}
	}
	if !known {
		return method{}, standardError("UnknownInterface", "%s has no interface %q", o.path, interfaceName)
	}
	return method{}, standardError("UnknownMethod", "%s has no method %q; \"busctl introspect\" lists them", o.path, name)
}
