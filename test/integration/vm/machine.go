package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/crypto/ssh"
)

// Machine is a running guest. Commands may run concurrently with each other,
// but not with Reboot, Reset or Close.
type Machine struct {
	// Guest is what the machine boots. Change its KernelArgs before Reboot or
	// Reset to boot the same disk with another command line.
	Guest Guest

	seat    *os.File
	image   entry
	accel   []string
	disk    *os.File
	console transcript
	qemu    *qemu
	address string      // of the guest's sshd
	root    *ssh.Client // kept, since a new connection takes about a second
}

// Start returns a freshly restored machine, first building whatever the cache
// lacks. ctx bounds the start only: the machine runs until it is closed or
// this process ends.
func Start(ctx context.Context, g Guest) (*Machine, error) {
	image, err := openImage(ctx, g)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", g.Name, err)
	}
	m := &Machine{Guest: g, image: image}
	if err := m.start(ctx); err != nil {
		m.Close()
		return nil, fmt.Errorf("start %s: %w", g.Name, err)
	}
	return m, nil
}

func (m *Machine) start(ctx context.Context) (err error) {
	if m.seat, err = takeSeat(ctx); err != nil {
		return err
	}
	version, err := output(exec.CommandContext(ctx, m.Guest.platform().program, "--version"))
	if err != nil {
		return err
	}
	if m.accel, err = accelerator(ctx, m.Guest, m.image, version); err != nil {
		return err
	}
	snapshot, err := openSnapshot(ctx, m.Guest, m.image, m.accel, version)
	if err != nil {
		return err
	}
	defer snapshot.close()
	if m.disk, err = privateCopy(snapshot.path(snapshotFile)); err != nil {
		return fmt.Errorf("copy snapshot: %w", err)
	}
	return m.restore(ctx)
}

// SaveLogs writes journal.log and console.log to dir, which it creates.
// The console is saved even if the guest no longer answers.
func (m *Machine) SaveLogs(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	journal, err := m.Run(ctx, "journalctl --no-pager --output=short-precise")
	return errors.Join(err,
		os.WriteFile(filepath.Join(dir, "journal.log"), []byte(journal), 0o644),
		os.WriteFile(filepath.Join(dir, "console.log"), []byte(m.console.String()), 0o644))
}

// Close ends the machine and discards its disk.
func (m *Machine) Close() {
	m.stop()
	m.disk.Close()
	m.image.close()
	m.seat.Close()
}

func (m *Machine) stop() {
	if m.root != nil {
		m.root.Close()
	}
	if m.qemu != nil {
		m.qemu.kill()
	}
}
