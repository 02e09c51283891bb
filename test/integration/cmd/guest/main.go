// Guest opens a root shell, or runs one shell command, in a fresh test guest
// that holds the current build.
//
// Usage:
//
//	guest [-guest NAME] [-suite] [-- COMMAND]
//
// It exits with the status of the command, or 125 if the guest failed.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/term"

	"github.com/stepmgr/stepmgr/test/integration/vm"
	"github.com/stepmgr/stepmgr/test/integration/vm/payload"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("guest: ")
	name := flag.String("guest", vm.Trixie.Name, "`name` of the guest")
	suite := flag.Bool("suite", false, "also install the test suite as "+payload.Suite)
	flag.Parse()

	err := run(context.Background(), *name, *suite, strings.Join(flag.Args(), " "))
	if exit, ok := errors.AsType[*ssh.ExitError](err); ok {
		os.Exit(exit.ExitStatus())
	}
	if err != nil {
		log.Print(err)
		os.Exit(125)
	}
}

func run(ctx context.Context, name string, suite bool, command string) error {
	m, err := start(ctx, name, suite)
	if err != nil {
		// A failed setup command must not pass for the status of the user's.
		return errors.New(err.Error())
	}
	defer m.Close()

	session, err := m.Session()
	if err != nil {
		return err
	}
	defer session.Close()
	session.Stdin, session.Stdout, session.Stderr = os.Stdin, os.Stdout, os.Stderr
	if command == "" {
		command = "exec bash --login"
		if fd := int(os.Stdin.Fd()); term.IsTerminal(fd) {
			detach, err := attachTerminal(session, fd)
			if err != nil {
				return err
			}
			defer detach()
		}
	}
	return session.Run(payload.Prelude(m.Guest) + command)
}

func start(ctx context.Context, name string, suite bool) (*vm.Machine, error) {
	guest, err := vm.Lookup(name)
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "stepmgr-guest-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	build, err := payload.BuildFor(ctx, guest.Arch(), scratch)
	if err != nil {
		return nil, err
	}
	if suite {
		if err := build.AddSuite(ctx); err != nil {
			return nil, err
		}
	}
	return build.Start(ctx, guest)
}
