package vm

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"
)

var kvm = []string{"-accel", "kvm", "-cpu", "host"}

// kvmTrialTimeout is several times what a boot takes with working KVM.
const kvmTrialTimeout = 15 * time.Second

// accelerator returns the QEMU arguments for KVM if a guest boots with it, and
// otherwise those for emulation. Under nested virtualisation /dev/kvm may open
// and still run nothing. The verdict is kept until the host reboots.
func accelerator(ctx context.Context, g Guest, image entry, qemuVersion string) ([]string, error) {
	emulation := g.platform().emulation
	if g.ARM64 {
		return emulation, nil // The host is an x86-64 machine.
	}
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return emulation, nil
	}
	device.Close()
	bootID, err := hostBootID()
	if err != nil {
		return nil, err
	}
	verdict, err := cached(ctx, "kvm", []string{qemuVersion, bootID}, func(dir string) error {
		return tryKVM(ctx, g, image, dir)
	})
	if err != nil {
		return nil, err
	}
	defer verdict.close()
	_, err = os.Stat(verdict.path("failure"))
	if errors.Is(err, fs.ErrNotExist) {
		return kvm, nil
	}
	return emulation, err
}

// tryKVM writes the file "failure" in dir if g does not boot with KVM.
func tryKVM(ctx context.Context, g Guest, image entry, dir string) error {
	disk, err := createOverlay(ctx, image, filepath.Join(dir, "trial.qcow2"))
	if err != nil {
		return err
	}
	defer disk.Close()
	defer os.Remove(disk.Name())

	trial, cancel := context.WithTimeout(ctx, kvmTrialTimeout)
	defer cancel()
	m := &Machine{Guest: g, image: image, accel: kvm, disk: disk}
	defer m.stop()
	go func() {
		// QEMU pauses after this error instead of exiting.
		if m.console.await(trial, 0, "KVM internal error") == nil {
			cancel()
		}
	}()
	failure := m.boot(trial)
	if failure == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	log.Print("KVM does not work here; guests will be emulated")
	return os.WriteFile(filepath.Join(dir, "failure"), []byte(failure.Error()+"\n"), 0o644)
}

func hostBootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id), err
}
