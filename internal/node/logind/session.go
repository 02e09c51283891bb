package logind

import (
	"fmt"
	"os"

	"github.com/godbus/dbus/v5"
)

// sessionService is what "loginctl session-status" shows as the service of our sessions.
const sessionService = "stepmgr"

// OpenSession gives a user a session without a terminal, as cron does through PAM. logind
// moves the calling process into the session, and ends the session when that process
// exits. The caller must be root, and outside any session.
func OpenSession(uid uint32) error {
	// This connection passes descriptors, since logind replies with one.
	bus, err := dbus.Connect("unix:path=" + busSocket)
	if err != nil {
		return err
	}
	defer bus.Close()
	const desktop, seat, vt, tty, display, remote, remoteUser, remoteHost = "", "", uint32(0), "", "", false, "", ""
	var noProperties []struct {
		Name  string
		Value dbus.Variant
	}
	// The descriptor in the reply stays open, because closing it would end the session.
	return Conn{bus}.manager().Call(managerInterface+".CreateSession", 0, uid, uint32(os.Getpid()), sessionService,
		"unspecified", "background", desktop, seat, vt, tty, display, remote, remoteUser, remoteHost, noProperties).Err
}

// HasOpenedSession reports whether a user whom logind tracks has a session from OpenSession.
func (c Conn) HasOpenedSession(uid uint32) (bool, error) {
	var sessions []struct {
		ID   string
		Path dbus.ObjectPath
	}
	if err := c.user(uid).StoreProperty(busName+".User.Sessions", &sessions); err != nil {
		return false, fmt.Errorf("list the sessions of user %d: %w", uid, err)
	}
	for _, session := range sessions {
		var service string
		// A session that has ended meanwhile has no properties.
		if c.bus.Object(busName, session.Path).StoreProperty(busName+".Session.Service", &service) == nil && service == sessionService {
			return true, nil
		}
	}
	return false, nil
}
