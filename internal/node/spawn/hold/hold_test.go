package hold

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestSpecRoundTrip(t *testing.T) {
	if got := decodeSpec(string(EncodeSpec(Spec{})[4:])); got.Tasks != 0 || got.Detach != nil {
		t.Errorf("an anchor without tasks got %+v", got)
	}
	text := rapid.Map(rapid.SliceOf(rapid.ByteMin(1)), func(bytes []byte) string { return string(bytes) })
	id := rapid.Uint32()
	// Printing makes an empty slice equal to nil.
	show := func(s Spec) string { return fmt.Sprintf("%d %q %q %+v", s.Tasks, s.Argv, s.Env, *s.Detach) }
	seeded.Check(t, func(t *rapid.T) {
		spec := Spec{
			Tasks: rapid.IntRange(1, 4096).Draw(t, "tasks"),
			Argv:  rapid.SliceOfN(text, 1, 5).Draw(t, "argv"),
			Env:   rapid.SliceOf(text).Draw(t, "env"),
			Detach: &Detach{
				SetIDs: rapid.Bool().Draw(t, "set ids"), UID: id.Draw(t, "uid"), GID: id.Draw(t, "gid"),
				Groups: rapid.SliceOf(id).Draw(t, "groups"), Umask: id.Draw(t, "umask"),
				Dir: text.Draw(t, "dir"), Stdout: text.Draw(t, "stdout"), Stderr: text.Draw(t, "stderr"),
			},
		}
		encoded := EncodeSpec(spec)
		if length := binary.NativeEndian.Uint32(encoded); int(length) != len(encoded)-4 {
			t.Fatalf("%d bytes are announced as %d", len(encoded)-4, length)
		}
		if got := decodeSpec(string(encoded[4:])); show(got) != show(spec) {
			t.Fatalf("want %s, have %s", show(spec), show(got))
		}
	})
}

func TestSearchPath(t *testing.T) {
	for _, c := range []struct {
		command   string
		env, want []string
	}{
		{"x", []string{"MANPATH=/m", "PATH=/a:/b", "PATH=/later"}, []string{"/a/x", "/b/x"}},
		{"x", []string{"PATH=:/a:"}, []string{"./x", "/a/x", "./x"}},
		{"x", []string{"PATH="}, []string{"./x"}},
		{"x", nil, []string{"/usr/local/sbin/x", "/usr/local/bin/x", "/usr/sbin/x", "/usr/bin/x", "/sbin/x", "/bin/x"}},
		{"bin/x", []string{"PATH=/a"}, []string{"bin/x"}},
		{"", []string{"PATH=/a"}, []string{""}},
	} {
		if got := searchPath(c.command, c.env); !slices.Equal(got, c.want) {
			t.Errorf("%q with %q: want %q, have %q", c.command, c.env, c.want, got)
		}
	}
}
