package vm

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/crypto/ssh"
)

// cipher is the one that an emulated guest decrypts fastest.
const cipher = ssh.CipherChaCha20Poly1305

// Run runs a shell command as root and returns its stdout and stderr, even on
// failure. A non-zero status is a wrapped [ssh.ExitError]. If ctx ends first,
// the command may go on running in the guest.
func (m *Machine) Run(ctx context.Context, command string) (string, error) {
	return run(ctx, m.root, command, nil)
}

// RunAs is like Run, in a new login session of root, alice or bob that ends
// with the command.
func (m *Machine) RunAs(ctx context.Context, user, command string) (string, error) {
	client, err := m.dial(ctx, user)
	if err != nil {
		return "", err
	}
	defer client.Close()
	return run(ctx, client, command, nil)
}

// Session opens a session as root, for callers that need streams or a terminal.
func (m *Machine) Session() (*ssh.Session, error) {
	return m.root.NewSession()
}

func run(ctx context.Context, client *ssh.Client, command string, stdin io.Reader) (string, error) {
	var out transcript
	// Even opening a session blocks for ever on a hung guest.
	done := make(chan error, 1)
	go func() {
		session, err := client.NewSession()
		if err != nil {
			done <- err
			return
		}
		defer session.Close()
		defer context.AfterFunc(ctx, func() { session.Close() })()
		session.Stdin, session.Stdout, session.Stderr = stdin, &out, &out
		done <- session.Run(command)
	}()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		err = fmt.Errorf("run %q: %w", command, err)
	}
	return out.String(), err
}

// connect opens the kept connection.
func (m *Machine) connect(ctx context.Context) (err error) {
	if m.address, err = m.qemu.monitor.sshAddress(ctx); err != nil {
		return err
	}
	client, err := m.dial(ctx, "root")
	if err != nil {
		return err
	}
	m.root = client
	return nil
}

func (m *Machine) dial(ctx context.Context, user string) (*ssh.Client, error) {
	config, err := clientConfig(m.image, user)
	if err != nil {
		return nil, fmt.Errorf("read ssh keys: %w", err)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	transport, channels, requests, err := ssh.NewClientConn(conn, m.address, config)
	if err != nil {
		return nil, fmt.Errorf("log in as %s: %w", user, err)
	}
	return ssh.NewClient(transport, channels, requests), nil
}

func clientConfig(image entry, user string) (*ssh.ClientConfig, error) {
	private, err := os.ReadFile(image.path("id_ed25519"))
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(private)
	if err != nil {
		return nil, err
	}
	public, err := os.ReadFile(image.path("host_key.pub"))
	if err != nil {
		return nil, err
	}
	hostKey, _, _, _, err := ssh.ParseAuthorizedKey(public)
	if err != nil {
		return nil, err
	}
	return &ssh.ClientConfig{
		Config:          ssh.Config{Ciphers: []string{cipher}},
		User:            user,
		Auth:            []ssh.AuthMethod{ssh.PublicKeys(signer)},
		HostKeyCallback: ssh.FixedHostKey(hostKey),
	}, nil
}
