package output

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func open(t *testing.T, path string) *Reader {
	t.Helper()
	r, err := Open(path, me)
	must(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func readNew(t *testing.T, r *Reader) (text string, dropped int64) {
	t.Helper()
	var out strings.Builder
	must(t, r.CopyNew(&out, func(bytes int64) { dropped += bytes }))
	return out.String(), dropped
}

func readAll(t *testing.T, path string) (text string, dropped int64) {
	t.Helper()
	return readNew(t, open(t, path))
}

func TestTheLastLinesAreFound(t *testing.T) {
	long := strings.Repeat("x", 3*chunkBytes) + "\n"
	for _, c := range []struct {
		text     string
		lines    int
		maxBytes int64
		want     string
	}{
		{"", 2, 100, ""},
		{"a\nb\nc\n", 0, 100, ""},
		{"a\nb\nc\n", 2, 100, "b\nc\n"},
		{"a\nb\nc", 2, 100, "b\nc"},
		{"a\n\n\n", 2, 100, "\n\n"},
		{"a\nb\n", 5, 100, "a\nb\n"},
		{"a\nlong line\n", 2, 5, "line\n"},
		{"a\n" + long + "b\n", 2, math.MaxInt64, long + "b\n"},
	} {
		path := filepath.Join(t.TempDir(), "out")
		appendTo(t, path, []byte(c.text))
		r := open(t, path)
		must(t, r.SkipToLast(c.lines, c.maxBytes))
		if got, _ := readNew(t, r); got != c.want {
			t.Errorf("the last %d lines of %.20q are %.20q", c.lines, c.text, got)
		}
	}
}

func TestAHugeHoleIsNotRead(t *testing.T) {
	const hole = 1 << 40
	path := filepath.Join(t.TempDir(), "out")
	appendTo(t, path, nil)
	must(t, os.Truncate(path, hole))
	appendTo(t, path, []byte("a\nb\n"))
	r := open(t, path)
	must(t, r.SkipToLast(5, math.MaxInt64))
	if text, dropped := readNew(t, r); text != "a\nb\n" || dropped != hole {
		t.Errorf("it read %q, and %d bytes were dropped", text, dropped)
	}
}

func TestAReaderGoesOnAndStartsOverInAnEmptiedFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	appendTo(t, path, nil)
	r := open(t, path)
	for _, next := range []string{"one\n", "", "two\n", "anew\n"} {
		if next == "anew\n" {
			must(t, os.Truncate(path, 0))
		}
		appendTo(t, path, []byte(next))
		if text, _ := readNew(t, r); text != next {
			t.Errorf("it read %q, want %q", text, next)
		}
	}
}

func TestOnlyARegularFileOfTheOwnerIsOpened(t *testing.T) {
	t.Chdir(t.TempDir())
	appendTo(t, "mine", []byte("secret\n"))
	must(t, unix.Mkfifo("fifo", 0o600))
	must(t, os.Symlink("mine", "link"))
	for path, want := range map[string]string{"fifo": "not a regular file", ".": "not a regular file", "mine": "does not belong", "link": "does not belong"} {
		if _, err := Open(path, me+1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("opening %s gave %v", path, err)
		}
	}
	if text, _ := readAll(t, "link"); text != "secret\n" {
		t.Errorf("the owner read %q through a link", text)
	}
}
