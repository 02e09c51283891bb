package main

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/crypto/ssh"
	"golang.org/x/term"
)

// attachTerminal gives the session a pty that mirrors the terminal fd.
// detach restores the terminal.
func attachTerminal(session *ssh.Session, fd int) (detach func(), err error) {
	width, height, err := term.GetSize(fd)
	if err != nil {
		return nil, fmt.Errorf("read terminal size: %w", err)
	}
	if err := session.RequestPty(cmp.Or(os.Getenv("TERM"), "xterm"), height, width, nil); err != nil {
		return nil, fmt.Errorf("request pty: %w", err)
	}
	saved, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("enter raw mode: %w", err)
	}

	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for range resized {
			if width, height, err := term.GetSize(fd); err == nil {
				_ = session.WindowChange(height, width) // Run reports a lost session
			}
		}
	}()
	return func() {
		signal.Stop(resized)
		close(resized)
		if err := term.Restore(fd, saved); err != nil {
			log.Printf("restore terminal: %v", err)
		}
	}, nil
}
