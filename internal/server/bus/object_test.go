package bus

import (
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestPaths(t *testing.T) {
	for id, want := range map[string]dbus.ObjectPath{"demo": "/org/stepmgr1/job/demo", "42.0": "/org/stepmgr1/step/_342_2e0", "a_2e": "/org/stepmgr1/job/a_5f2e"} {
		if got := pathOf(id); got != want {
			t.Errorf("%s: want %s, have %s", id, want, got)
		}
	}
	// An object has one path, and no other spelling.
	for _, path := range []dbus.ObjectPath{"/net", jobsPath + "/42", jobsPath + "/a_2e0", stepsPath + "/a", jobsPath + "/_", jobsPath + "/a_2", jobsPath + "/_61", jobsPath + "/a/b"} {
		if o, err := objectAt(path); err == nil || toDBusError(err).Name != "org.freedesktop.DBus.Error.UnknownObject" {
			t.Errorf("%s is %q, %v", path, o.id, err)
		}
	}
}

func TestPathRoundTrip(t *testing.T) {
	const name = `[A-Za-z0-9_+][_2e+a-]{0,63}`
	seeded.Check(t, func(t *rapid.T) {
		id := rapid.StringMatching(name+`(\.`+name+`)?`).Draw(t, "id")
		o, err := objectAt(pathOf(id))
		if err != nil || o.id != id || !o.path.IsValid() || (o.own.name == Name+".Step") != strings.Contains(id, ".") {
			t.Fatalf("%s is %q, %v", pathOf(id), o.id, err)
		}
	})
}
