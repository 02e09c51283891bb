package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/internal/base/paths"
)

func TestOnlyALastingRefusalStopsRestarts(t *testing.T) {
	opening := func(errno syscall.Errno) error { return &fs.PathError{Op: "open", Path: "file", Err: errno} }
	for _, c := range []struct {
		err     error
		mayPass bool
	}{
		{errors.New("something unforeseen"), true},
		{opening(syscall.ENOENT), true},
		{refuseBadSetup(opening(syscall.EMFILE)), true},
		{refuseBadSetup(opening(syscall.ENOMEM)), true},
		{refuseBadSetup(opening(syscall.ENOSPC)), true},
		{refuseBadSetup(opening(syscall.EIO)), true},
		{refuseBadSetup(opening(syscall.EACCES)), false},
		{fmt.Errorf("%w as process 7", errRunning), false},
	} {
		if got := MayPass(c.err); got != c.mayPass {
			t.Errorf("%v: want %v, have %v", c.err, c.mayPass, got)
		}
	}
}

func TestABadConfigurationIsALastingRefusal(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "bad.yaml"), []byte("colour: red"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"bad.yaml", "missing.yaml", "."} {
		d := daemon{options: Options{Config: filepath.Join(dir, name)}, paths: paths.Paths{Runtime: dir}, log: slog.New(slog.DiscardHandler)}
		if _, err := d.firstSettings(); err == nil || MayPass(err) {
			t.Errorf("%s: want a lasting refusal, have %v", name, err)
		}
	}
}
