package exitnote

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestOnlyTheWritersOwnPlainFileIsBelieved(t *testing.T) {
	dir, me := t.TempDir(), uint32(os.Geteuid())
	at := func(name string) Note { return Note(filepath.Join(dir, name)) }
	err := errors.Join(
		at("note").Write(slices.Repeat([]syscall.WaitStatus{255 << 8}, api.MaxTasks)),
		os.Symlink("note", string(at("link"))),
		syscall.Mkfifo(string(at("fifo")), 0o600),
		os.WriteFile(string(at("cut")), []byte("[76"), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	if got := at("note").Read(me); !slices.Equal(got, slices.Repeat([]uint32{255 << 8}, api.MaxTasks)) {
		t.Errorf("have %d statuses, or wrong ones", len(got))
	} else if at("note").Read(me+1) != nil {
		t.Error("another user's note was believed")
	}
	for _, name := range []string{"link", "fifo", "cut", "missing"} {
		if got := at(name).Read(me); got != nil {
			t.Errorf("%s was read", name)
		}
	}
	if at("link").Write(nil) == nil {
		t.Error("a note was written through a link")
	}
}
