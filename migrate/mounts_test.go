package migrate

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"
)

func fixture(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t *testing.T, table string) Layout {
	t.Helper()
	layout, err := ParseMounts(strings.NewReader(table))
	if err != nil {
		t.Fatal(err)
	}
	return layout
}

func describe(l Layout) string {
	text := string(l.Mode)
	for _, h := range l.Hierarchies {
		text += fmt.Sprintf("; v%d[%s]", h.Version, h.Key())
		if h.NoPrefix {
			text += " noprefix"
		}
		if h.LocalEvents {
			text += " localevents"
		}
		for _, m := range h.Mounts {
			text += " " + m.Point
			if m.Root != "/" {
				text += "=" + m.Root
			}
			if m.ReadOnly {
				text += "(ro)"
			}
		}
	}
	return text
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestParseMounts(t *testing.T) {
	for name, want := range map[string]string{
		"unified.mountinfo":    "unified; v2[] localevents /sys/fs/cgroup",
		"hybrid.mounts":        "hybrid; v2[] /sys/fs/cgroup/unified; v1[name=systemd] /sys/fs/cgroup/systemd; v1[memory] /sys/fs/cgroup/memory",
		"comounted.mount":      "legacy; v1[blkio,cpuacct,freezer,memory] /sys/fs/cgroup/joined; v1[cpu] /srv/batch cpu",
		"repeated.mounts":      "legacy; v1[memory] /dev/mem-cg /chroot/dev/mem-cg /ro(ro); v1[cpuset] noprefix /dev/cpuset",
		"container.mountinfo":  "legacy; v1[memory] /sys/fs/cgroup/memory=/box/7(ro); v1[cpu,cpuacct] /sys/fs/cgroup/cpu,cpuacct=/box/7",
		"stacked.mountinfo":    "unified; v2[] /sys/fs/cgroup(ro)",
		"covered.mountinfo":    "hybrid; v2[] /sys/fs/cgroup",
		"propagated.mountinfo": "unified; v2[] /srv/a/cg",
		"stray.mounts":         "unified; v2[] /sys/fs/cgroup; v1[net_cls] /opt/vpn/net_cls; v1[schedtune] /dev/tune; v1[cpuset] noprefix /dev/cpuset",
		"damaged.mountinfo":    "unified; v2[] /sys/fs/cgroup",
	} {
		table := fixture(t, name)
		for form, text := range map[string]string{
			"clean":    table,
			"BOM":      "\ufeff" + table,
			"CRLF":     strings.ReplaceAll(table, "\n", "\r\n"),
			"CR":       strings.ReplaceAll(table, "\n", "\r"),
			"spaced":   strings.ReplaceAll(table, " ", " \t"),
			"pasted":   "$ grep cgroup mounts\n\n" + strings.TrimSpace(table),
			"UTF-16LE": inUTF16(table, binary.LittleEndian),
			"UTF-16BE": inUTF16(table, binary.BigEndian),
		} {
			t.Run(name+"/"+form, func(t *testing.T) {
				if got := describe(parse(t, text)); got != want {
					t.Errorf("\nhave %s\nwant %s", got, want)
				}
			})
		}
	}
}

func TestParseMountsRefuses(t *testing.T) {
	for table, want := range map[string]string{
		"":              "no line describes a mount",
		"hello world\n": "no line describes a mount",
		"proc /proc proc rw 0 0\ncgroup /sys/fs/cgroup/memory cgroup\n": "line 2",
		"31 30 0:25 / /sys/fs/cgroup/memory rw - cgroup cgroup\n":       "line 1",
	} {
		if _, err := ParseMounts(strings.NewReader(table)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: have %v, want %q", table, err, want)
		}
	}
}

func FuzzParseMounts(f *testing.F) {
	f.Add("1 2 0:1 / /a rw - cgroup none rw,cpu\n2 1 0:1 / /b rw - cgroup2 none rw\n")
	f.Add("none on /a type cgroup (rw,cpu)\n /b cgroup2 rw 0 0\n")
	f.Fuzz(func(t *testing.T, table string) {
		layout, _ := ParseMounts(strings.NewReader(table))
		for _, h := range layout.Hierarchies {
			if len(h.Mounts) == 0 || (h.Version == 1 && len(h.Controllers) == 0) {
				t.Errorf("incomplete hierarchy %+v", h)
			}
		}
	})
}
