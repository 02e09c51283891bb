// Package logind asks systemd-logind what a logout will do to a user, and can prevent that.
//
// Some seconds after a user's last session has ended, logind stops the user's systemd, and
// deletes /run/user/UID and all IPC objects that the user owns. It does none of that while
// the user has any session, or has lingering enabled.
package logind

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/godbus/dbus/v5"
)

const (
	// UsersDir has a file for each user that logind keeps track of, named by uid.
	UsersDir = "/run/systemd/users"

	busSocket        = "/run/dbus/system_bus_socket"
	busName          = "org.freedesktop.login1"
	managerInterface = busName + ".Manager"
	managerPath      = "/org/freedesktop/login1"
)

// Tracks reports whether logind currently tracks a user, and so may clean up after them.
// That is so if the user is logged in, has just logged out, or lingers. It is false if
// there is no logind.
func Tracks(uid uint32) bool {
	_, err := os.Stat(fmt.Sprintf("%s/%d", UsersDir, uid))
	return err == nil
}

// A Conn is a connection to logind.
type Conn struct{ bus *dbus.Conn }

// Connect returns a Conn that is closed when ctx ends, which also ends its calls.
func Connect(ctx context.Context) (Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "unix", busSocket)
	if err != nil {
		return Conn{}, err
	}
	// NewConn does not negotiate descriptor passing, through which any user could crash godbus.
	bus, err := dbus.NewConn(raw, dbus.WithContext(ctx))
	if err != nil {
		raw.Close()
		return Conn{}, err
	} else if err = bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Geteuid()))}); err != nil {
		return Conn{}, err
	}
	return Conn{bus}, bus.Hello()
}

func (c Conn) manager() dbus.BusObject { return c.bus.Object(busName, managerPath) }

func (c Conn) user(uid uint32) dbus.BusObject {
	return c.bus.Object(busName, dbus.ObjectPath(fmt.Sprintf("%s/user/_%d", managerPath, uid)))
}

// A User describes what a logout does to one user.
type User struct {
	Name string
	// Lingers is true if the user's systemd, runtime directory and IPC objects survive a logout.
	Lingers bool
	// SessionsKilled is true if the processes that remain in a session are killed when it ends.
	SessionsKilled bool
}

// User describes a user whom logind tracks.
func (c Conn) User(uid uint32) (User, error) {
	var user User
	var policy killPolicy
	err := cmp.Or(
		c.user(uid).StoreProperty(busName+".User.Name", &user.Name),
		c.user(uid).StoreProperty(busName+".User.Linger", &user.Lingers),
		c.manager().StoreProperty(managerInterface+".KillUserProcesses", &policy.enabled),
		c.manager().StoreProperty(managerInterface+".KillOnlyUsers", &policy.only),
		c.manager().StoreProperty(managerInterface+".KillExcludeUsers", &policy.excluded))
	user.SessionsKilled = policy.kills(user.Name)
	return user, err
}

// A killPolicy is KillUserProcesses, KillOnlyUsers and KillExcludeUsers of logind.conf.
type killPolicy struct {
	enabled        bool
	only, excluded []string
}

func (p killPolicy) kills(name string) bool {
	switch {
	case slices.Contains(p.excluded, name), len(p.excluded) == 0 && name == "root":
		return false
	case len(p.only) > 0:
		return slices.Contains(p.only, name)
	}
	return p.enabled
}

// SetLinger turns a user's lingering on or off. It never prompts for a password.
func (c Conn) SetLinger(uid uint32, on bool) error {
	return c.manager().Call(managerInterface+".SetUserLinger", 0, uid, on, false).Err
}
