package vm

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	snapshotFile = "disk.qcow2"
	snapshotTag  = "booted"
)

// openSnapshot returns an overlay of the image that holds the booted guest.
func openSnapshot(ctx context.Context, g Guest, image entry, accel []string, qemuVersion string) (entry, error) {
	// An image rebuilt from the same recipe has the same path but other blocks.
	root, err := os.Stat(image.path("root.img"))
	if err != nil {
		return entry{}, err
	}
	inputs := slices.Concat(g.platform().hardware(), g.linkHardware(), accel, []string{
		qemuVersion, g.platform().bootArgs(), g.KernelArgs, image.path("root.img"), root.ModTime().UTC().String(),
	})
	if slices.Equal(accel, kvm) {
		// The guest has seen the host's CPU, which holds only until it reboots.
		bootID, err := hostBootID()
		if err != nil {
			return entry{}, err
		}
		inputs = append(inputs, bootID)
	}
	return cached(ctx, "snapshots/"+g.Name, inputs, func(dir string) error {
		log.Printf("booting %s for its snapshot", g.Name)
		disk, err := createOverlay(ctx, image, filepath.Join(dir, snapshotFile))
		if err != nil {
			return err
		}
		defer disk.Close()
		m := &Machine{Guest: g, image: image, accel: accel, disk: disk}
		defer m.stop()
		if err := m.boot(ctx); err != nil {
			return err
		}
		return m.saveSnapshot(ctx)
	})
}

func (m *Machine) saveSnapshot(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	// Hanging up from the guest's side proves that it has seen the connection
	// end, so no dead login session is saved. The command dies with its sshd.
	_, _ = m.Run(ctx, "sync; kill $PPID")
	// savevm prints only errors.
	complaint, err := m.qemu.monitor.run(ctx, "savevm "+snapshotTag)
	if err != nil {
		return fmt.Errorf("save snapshot: %w", err)
	}
	if complaint != "" {
		return fmt.Errorf("save snapshot: %s", complaint)
	}
	return m.qemu.quit(ctx)
}

// createOverlay makes a disk that starts as the image and never writes to it.
func createOverlay(ctx context.Context, image entry, path string) (*os.File, error) {
	cmd := exec.CommandContext(ctx, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image.path("root.img"), path)
	if _, err := output(cmd); err != nil {
		return nil, err
	}
	return os.Open(path)
}

// privateCopy copies a file to one that has no name and ends with its users.
func privateCopy(path string) (*os.File, error) {
	source, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	private, err := os.OpenFile(filepath.Dir(path), os.O_RDWR|unix.O_TMPFILE, 0o600)
	if err != nil {
		return nil, err
	}
	if _, err := io.Copy(private, source); err != nil {
		private.Close()
		return nil, err
	}
	return private, nil
}
