package migrate

import (
	"maps"
	"testing"
)

func TestParseLocation(t *testing.T) {
	got := parseLocation("4:cpuacct,cpu:/a:b\n1:name=systemd:/s\nrubbish\n0::/u\n")
	if want := (Location{"cpu,cpuacct": "/a:b", "name=systemd": "/s", "": "/u"}); !maps.Equal(got, want) {
		t.Errorf("have %v, want %v", got, want)
	}
	for _, want := range [][2]string{{"", "/u"}, {"name=systemd", "/s"}, {"cpu,cpuacct", "/a:b"}} {
		if got.Path() != want[1] {
			t.Errorf("path of %v: have %s, want %s", got, got.Path(), want[1])
		}
		delete(got, want[0])
	}
}

func TestContains(t *testing.T) {
	for _, c := range []struct {
		top, other Location
		want       bool
	}{
		{Location{"": "/a"}, Location{"": "/a/b", "cpu": "/"}, true},
		{Location{"": "/a"}, Location{"": "/ab"}, false},
		{Location{"": "/", "cpu": "/"}, Location{"": "/a"}, false},
		{Location{"": "/"}, Location{"": "/../a"}, false},
		{Location{}, Location{"": "/a"}, false},
	} {
		if got := c.top.Contains(c.other); got != c.want {
			t.Errorf("%+v: have %v", c, got)
		}
	}
}

func TestChildStaysOnItsSideOfTheNamespace(t *testing.T) {
	child := Location{"": "/../a", "cpu": "/"}.Child("b")
	if want := (Location{"": "/../a/b", "cpu": "/b"}); !maps.Equal(child, want) {
		t.Errorf("have %v, want %v", child, want)
	}
	if got, want := child.Parent().Parent(), (Location{"": "/..", "cpu": "/"}); !maps.Equal(got, want) {
		t.Errorf("have %v, want %v", got, want)
	}
}
