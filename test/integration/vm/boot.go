package vm

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// bootTimeout allows for emulation on a busy host.
	bootTimeout = 5 * time.Minute
	// readyLine is what guest-ready.service prints on the console.
	readyLine = "guest-ready"
)

// Reboot shuts the guest down cleanly, boots its disk again with
// m.Guest.KernelArgs and waits until it is up.
func (m *Machine) Reboot(ctx context.Context) error {
	shutdown, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	// The connection may drop before the status arrives, so only QEMU's exit
	// tells whether the command worked.
	out, _ := m.Run(shutdown, "systemctl reboot")
	if err := m.qemu.wait(shutdown); err != nil {
		return m.withConsole("shut down", fmt.Errorf("%w (systemctl said %q)", err, out))
	}
	return m.boot(ctx)
}

// Reset is like Reboot, but cuts the power: what the guest has not written to
// its disk is lost.
func (m *Machine) Reset(ctx context.Context) error {
	if err := m.qemu.quit(ctx); err != nil {
		return err
	}
	return m.boot(ctx)
}

func (m *Machine) boot(ctx context.Context) error {
	seen := len(m.console.String())
	return m.powerOn(ctx, "boot", nil, func(ctx context.Context) error {
		if err := m.console.await(ctx, seen, readyLine); err != nil {
			return err
		}
		if err := m.connect(ctx); err != nil {
			return err
		}
		// A failed unit is the business of the test that made it fail.
		_, err := m.Run(ctx, "systemctl is-system-running --wait || true")
		return err
	})
}

func (m *Machine) restore(ctx context.Context) error {
	return m.powerOn(ctx, "restore", []string{"-loadvm", snapshotTag}, func(ctx context.Context) error {
		if err := m.connect(ctx); err != nil {
			return err
		}
		now := time.Now()
		_, err := m.Run(ctx, fmt.Sprintf("date --set=@%d.%09d", now.Unix(), now.Nanosecond()))
		return err
	})
}

// powerOn starts QEMU and calls ready to wait for the guest.
func (m *Machine) powerOn(ctx context.Context, operation string, args []string, ready func(context.Context) error) error {
	m.stop()
	q, err := startQEMU(m.Guest.platform(), m.disk, &m.console, slices.Concat(m.Guest.linkHardware(), m.accel, args, []string{
		"-kernel", m.image.path("vmlinuz"),
		"-initrd", m.image.path("initrd.img"),
		"-append", m.Guest.platform().bootArgs() + " " + m.Guest.KernelArgs,
	}))
	if err != nil {
		return err
	}
	m.qemu = q

	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	ctx, release := q.whileRunning(ctx)
	defer release()
	if err := ready(ctx); err != nil {
		m.stop() // collects QEMU's last words
		return m.withConsole(operation, err)
	}
	return nil
}

func (m *Machine) withConsole(operation string, err error) error {
	return fmt.Errorf("%s: %w\nthe console ends with:\n%s", operation, err, lastLines(m.console.String()))
}
