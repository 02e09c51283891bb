package witness

import (
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

func TestWitnessesTellTheGroupFromOneByOne(t *testing.T) {
	// The test's signal must reach nobody else.
	group := syscall.Getpgrp()
	if err := syscall.Setpgid(0, 0); err != nil {
		t.Fatal(err)
	}
	defer syscall.Setpgid(0, group) //nolint:errcheck // The test is over.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGHUP)
	name := proc.Comm(os.Getpid())
	p, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	if found := Of(os.Getpid()); found.Inside != p.Inside || found.Outside != p.Outside || proc.Comm(os.Getpid()) != name {
		t.Errorf("%s has started %+v, and %+v are found", proc.Comm(os.Getpid()), p, found)
	}
	if title, err := proc.Read(p.Inside, "cmdline"); strings.TrimRight(title, "\x00") != Name {
		t.Errorf("its command line is %q, %v", title, err)
	}
	err = errors.Join(syscall.Kill(0, syscall.SIGUSR1), syscall.Kill(os.Getpid(), syscall.SIGHUP),
		syscall.Kill(p.Outside, syscall.SIGUSR2), syscall.Kill(p.Inside, syscall.SIGUSR2))
	if toGroup, oneByOne := p.Seen(); err != nil || toGroup != Only(syscall.SIGUSR1) || oneByOne != Only(syscall.SIGUSR2) {
		t.Errorf("have %#x and %#x, %v", toGroup, oneByOne, err)
	}
	if p.Stop(); len(Children(os.Getpid())) > 0 {
		t.Error("witnesses are left")
	}
}
