package vm

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

//go:embed recipe recipe-arm64
var recipes embed.FS

// recipeDirs returns the directories whose scripts make a guest's image. The first has its build-image.
func recipeDirs(g Guest) []string {
	if g.ARM64 {
		return []string{"recipe-arm64", "recipe"}
	}
	return []string{"recipe"}
}

func packages(g Guest) string {
	list := []string{
		"systemd-sysv", "dbus", "dbus-user-session", "libpam-systemd", "udev", "kmod",
		"linux-image-cloud-" + g.Arch(), "initramfs-tools", "zstd",
		"openssh-server", "iproute2",
		"bash", "coreutils", "procps", "util-linux", "e2fsprogs", "dmsetup", "libnss-extrausers",
	}
	if g.ARM64 {
		// Its recipe starts from the essential packages alone, and boots with busybox.
		list = append(list, "mawk", "mount", "passwd", "busybox-static")
	} else if g.Suite == Trixie.Suite {
		list = append(list, "tmux", "make", "parallel")
	}
	if g.Slurm {
		list = append(list, "slurmctld", "slurmd", "slurm-client", "munge")
	}
	if g.Accounting {
		list = append(list, "slurmdbd", "mariadb-server")
	} else if g.Slurm && g.Suite == SlurmNode.Suite {
		list = append(list, "crun", "gcc", "libc6-dev", "libslurm-dev", "libopenmpi-dev")
	}
	if g.Clients {
		list = append(list, "snakemake", "python3-parsl", "python3-distributed", "python3-cloudpickle", "python3-typing-extensions")
	}
	if g.Containers {
		list = append(list, "podman", "runc", "crun", "uidmap", "nftables", "slirp4netns", "passt", "catatonit", "busybox-static", "tmux", "sudo", "jq")
	}
	return strings.Join(list, ",")
}

// openImage returns the files that build-image makes for a guest.
func openImage(ctx context.Context, g Guest) (entry, error) {
	name := g.Suite
	if g.Slurm {
		name += "-slurm"
	}
	if g.Accounting {
		name += "-accounting"
	}
	if g.Clients {
		name += "-clients"
	}
	if g.Containers {
		name += "-containers"
	}
	if g.ARM64 {
		name += "-arm64"
	}
	inputs := []string{packages(g)}
	for _, dir := range recipeDirs(g) {
		scripts, err := recipes.ReadDir(dir)
		if err != nil {
			return entry{}, err
		}
		for _, script := range scripts {
			text, err := recipes.ReadFile(dir + "/" + script.Name())
			if err != nil {
				return entry{}, err
			}
			inputs = append(inputs, script.Name(), string(text))
		}
	}
	return cached(ctx, "images/"+name, inputs, func(dir string) error {
		log.Printf("building the %s image", name)
		if err := buildImage(ctx, g, dir); err != nil {
			return fmt.Errorf("build %s image: %w", name, err)
		}
		return nil
	})
}

func buildImage(ctx context.Context, g Guest, dir string) error {
	uri, err := mirror(ctx)
	if err != nil {
		return err
	}
	if err := os.CopyFS(dir, recipes); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "bash", filepath.Join(dir, recipeDirs(g)[0], "build-image"), g.Suite, uri, packages(g))
	cmd.Dir = dir
	// SIGTERM lets mmdebstrap undo its mounts.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, lastLines(string(out)))
	}
	return nil
}

// mirror returns $STEPMGR_MIRROR, or the Debian archive that the host uses.
func mirror(ctx context.Context) (string, error) {
	if uri := os.Getenv("STEPMGR_MIRROR"); uri != "" {
		return uri, nil
	}
	// The label tells the main archive from the security archive.
	out, err := output(exec.CommandContext(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"))
	if err != nil {
		return "", fmt.Errorf("find a Debian mirror (or set STEPMGR_MIRROR): %w", err)
	}
	uris := strings.Fields(out)
	if len(uris) == 0 {
		return "", errors.New("apt knows no Debian mirror: run apt-get update or set STEPMGR_MIRROR")
	}
	return uris[0], nil
}
