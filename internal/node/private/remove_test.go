package private

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRemovalFollowsNoLinkAndTakesAnyDepth(t *testing.T) {
	dir := t.TempDir()
	top, kept := filepath.Join(dir, "top"), filepath.Join(dir, "outside", "kept")
	files := filepath.Join(top, "files")
	must(t, os.MkdirAll(files, 0o700))
	must(t, os.Mkdir(filepath.Dir(kept), 0o700))
	must(t, os.WriteFile(kept, []byte("kept"), 0o600))
	must(t, os.Symlink(filepath.Dir(kept), filepath.Join(files, "to a directory")))
	must(t, os.Symlink(kept, filepath.Join(files, "to a file")))
	must(t, os.Link(kept, filepath.Join(files, "hard")))
	must(t, unix.Mkfifo(filepath.Join(files, "fifo"), 0o600))
	for i := range 3000 {
		must(t, os.WriteFile(filepath.Join(files, strconv.Itoa(i)), nil, 0o600))
	}
	// This is deeper than any path can name.
	fd, err := unix.Open(files, openDirectory, 0)
	for range 3000 {
		must(t, err)
		must(t, unix.Mkdirat(fd, "deep", 0o700))
		parent := fd
		fd, err = unix.Openat(parent, "deep", openDirectory, 0)
		unix.Close(parent)
	}
	unix.Close(fd)

	must(t, Remove(t.Context(), []string{top, filepath.Join(dir, "never made")}))
	if _, err := os.Lstat(top); !os.IsNotExist(err) {
		t.Errorf("the directory is still there: %v", err)
	}
	if text, err := os.ReadFile(kept); string(text) != "kept" {
		t.Errorf("the file outside has %q: %v", text, err)
	}
}

func TestRemovalRefusesWhatStepmgrHasNotMade(t *testing.T) {
	dir := t.TempDir()
	shared, link := filepath.Join(dir, "shared"), filepath.Join(dir, "link")
	must(t, os.MkdirAll(filepath.Join(shared, "kept"), 0o700))
	must(t, os.Symlink(shared, link))
	if Remove(t.Context(), []string{link}) == nil {
		t.Error("a link was taken for a job's directory")
	}
	must(t, os.Chmod(shared, 0o755))
	if Remove(t.Context(), []string{shared}) == nil {
		t.Error("a directory that others may enter was taken for a job's")
	}
	_, err := os.Stat(filepath.Join(shared, "kept"))
	must(t, err)
}

func TestHiddenPaths(t *testing.T) {
	for path, want := range map[string]string{"/tmp": "/tmp", "//var/tmp/./x/": "/var/tmp", "/home/../dev/shm/x": "/dev/shm", "/tmpfiles": "", "/home/tmp": "", "tmp": ""} {
		if have := Hides(path); have != want {
			t.Errorf("%s: want %q, have %q", path, want, have)
		}
	}
	for entry, want := range map[string]bool{"TMPDIR=/tmp/user/1001": true, "TMUX=/tmp/tmux-0/default,1,0": true, "TMPDIR=/var/tmp/": false, "TMPDIR=/scratch": false, "OUT=/tmp/x": false} {
		if NamesHiddenPath(entry) != want {
			t.Errorf("%s: want %t", entry, want)
		}
	}
}
