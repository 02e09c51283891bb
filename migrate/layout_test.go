package migrate

import "testing"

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

func TestReconcileBelievesTheKernel(t *testing.T) {
	layout := parse(t, "none /v2 cgroup2 rw 0 0\nnone /cpu cgroup rw,cpu,vendor 0 0\n")
	layout.reconcile(parseLocation("3:memory:/\n2:vendor,cpu:/\n0::/\n"))
	if got, want := describe(layout), "hybrid; v2[] /v2; v1[cpu,vendor] /cpu"; got != want {
		t.Errorf("have %s, want %s", got, want)
	}
}
