package bus

import (
	"os"
	"strings"
)

// peerName is the interface that every path has, whether or not it is an object.
const peerName = "org.freedesktop.DBus.Peer"

func peerMethod(name string) method {
	return method{name: name, run: func(*call) ([]any, error) {
		switch name {
		case "Ping":
			return nil, nil
		case "GetMachineId":
			id, err := os.ReadFile("/etc/machine-id")
			return []any{strings.TrimSpace(string(id))}, err
		}
		return nil, standardError("UnknownMethod", "%s has no method %q", peerName, name)
	}}
}
