package migrate

import (
	"maps"
	"testing"
)

func TestResolve(t *testing.T) {
	for _, c := range []struct{ root, path, want string }{
		{"/", "/", "/cg"},
		{"/", "/a/b", "/cg/a/b"},
		{"/box/7", "/box/7/a", "/cg/a"},
		{"/box/7", "/box/77", ""},
		{"/", "/../a", ""},
		{"/..", "/../a", "/cg/a"},
		{"/../..", "/a", ""},
	} {
		dir, _, ok := Hierarchy{Mounts: []Mount{{Point: "/cg", Root: c.root}}}.Resolve(c.path)
		if string(dir) != c.want || ok != (c.want != "") {
			t.Errorf("%+v: have %q, %v", c, dir, ok)
		}
	}
}

func TestARedundantHierarchyIsLeftOutOnlyIfNoProcessLeavesTheParent(t *testing.T) {
	node := &Node{Layout: parse(t, "none /v2 cgroup2 rw 0 0\nnone /m cgroup rw,memory 0 0\nnone /f cgroup rw,freezer 0 0\n"+
		"none /c cgroup rw,cpuacct 0 0\nnone /s cgroup rw,name=systemd 0 0\n")}
	parent := parseLocation("4:memory:/\n3:freezer:/\n2:cpuacct:/billed\n1:name=systemd:/\n0::/\n")
	want := Location{"": "/", "memory": "/", "freezer": "/", "cpuacct": "/billed"}
	forkedIn := maps.Clone(parent)
	forkedIn["cpuacct"] = "/"
	if got := node.WithoutRedundant(parent, forkedIn); !maps.Equal(got, want) {
		t.Errorf("have %v, want %v", got, want)
	}
}

func TestReconcileBelievesTheKernel(t *testing.T) {
	layout := parse(t, "none /v2 cgroup2 rw 0 0\nnone /cpu cgroup rw,cpu,vendor 0 0\n")
	layout.reconcile(parseLocation("3:memory:/\n2:vendor,cpu:/\n0::/\n"))
	if got, want := describe(layout), "hybrid; v2[] /v2; v1[cpu,vendor] /cpu"; got != want {
		t.Errorf("have %s, want %s", got, want)
	}
}
