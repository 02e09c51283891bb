package bus

// peerName is the interface that every path has, whether or not it is an object.
const peerName = "org.freedesktop.DBus.Peer"

func peerMethod(name string) method {
	return method{name: name, run: func(c *call) ([]any, error) {
		switch name {
		case "Ping":
			return nil, nil
		case "GetMachineId":
			var id string
			err := c.bus.CallWithContext(c.ctx, peerName+".GetMachineId", 0).Store(&id)
			return []any{id}, err
		}
		return nil, standardError("UnknownMethod", "%s has no method %q", peerName, name)
	}}
}
