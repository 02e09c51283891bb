package private

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// In a contained step, stepDir is a tmpfs with these directories.
//
// tmux and podman ask the user's systemd to take their processes, and find it through the
// runtime directory. So the step has a runtime directory of its own, without a systemd.
//
// podman keeps its locks in /dev/shm, and joins the namespaces of any container that it
// knows of. So a podman inside the step must not share containers with one outside, and gets
// a database of its own. Images and the contents of volumes stay shared.
const (
	// userDir is the tasks' XDG_RUNTIME_DIR. rootDir is for podman as root, also under sudo.
	userDir = stepDir + "/user"
	rootDir = stepDir + "/root"
	// settingsDir is mounted over podman's own settings. A variable would not do, because
	// sudo drops the environment.
	settingsDir    = stepDir + "/containers"
	podmanSettings = "/etc/containers"
	rootSettings   = "/containers.conf.d/zz-stepmgr.conf"
	userSettings   = stepDir + "/containers.conf"
	database       = "/libpod/db"
)

// Contain describes what keeps podman and tmux inside a step.
type Contain struct {
	// UID is the user that the tasks run as.
	UID uint32
	// Cgroups says that containers can have cgroups of their own inside the step.
	Cgroups bool
}

// ownPaths are the variables that point into stepDir.
func ownPaths() []string {
	return []string{
		"XDG_RUNTIME_DIR=" + userDir,
		// Without an address, libraries guess the user's bus.
		"DBUS_SESSION_BUS_ADDRESS=unix:path=" + userDir + "/bus",
		"CONTAINERS_CONF_OVERRIDE=" + userSettings,
	}
}

// Environment returns the variables that a contained step's tasks need. cgroups is as in Contain.
func Environment(cgroups bool) []string {
	if cgroups {
		return ownPaths()
	}
	// This is the only way to make "podman build" work without a cgroup of its own.
	return append(ownPaths(), "BUILDAH_ISOLATION=chroot")
}

// WithoutEnvironment drops the variables that mean nothing in a job that a contained step has submitted.
func WithoutEnvironment(env []string) []string {
	own := ownPaths()
	return slices.DeleteFunc(env, func(entry string) bool { return slices.Contains(own, entry) })
}

func (c *Contain) settings(dir string) []byte {
	lines := []string{"[engine]", `cgroup_manager = "cgroupfs"`, `static_dir = "` + dir + database + `"`, `tmp_dir = "` + dir + `/libpod/tmp"`}
	if !c.Cgroups {
		lines = append(lines, "[containers]", `cgroups = "disabled"`)
	}
	return []byte(strings.Join(lines, "\n") + "\n")
}

func (c *Contain) mount() error {
	// This is the size that logind gives a runtime directory.
	if err := mountStepDir("mode=755,size=10%"); err != nil {
		return err
	}
	ownDir, uid := userDir, int(c.UID)
	if uid == 0 {
		ownDir = rootDir
	}
	err := errors.Join(
		os.Mkdir(rootDir, 0o700), os.MkdirAll(settingsDir+"/containers.conf.d", 0o755),
		os.WriteFile(settingsDir+rootSettings, c.settings(rootDir), 0o644), os.WriteFile(userSettings, c.settings(ownDir), 0o644),
		os.MkdirAll(userDir+"/containers", 0o700),
		// The link makes a "podman login" from outside valid inside too. A login inside
		// replaces the link.
		os.Symlink(loginsOf(uid), userDir+"/containers/auth.json"),
		os.Chown(userDir+"/containers", uid, -1), os.Chown(userDir, uid, -1))
	if err != nil {
		return err
	}
	// The node may have no podman, and a step may have the overlay from its job's main step.
	if unix.Access(podmanSettings, unix.F_OK) != nil || unix.Access(podmanSettings+rootSettings, unix.F_OK) == nil {
		return nil
	}
	return mount(mountSource, podmanSettings, "overlay", inert|unix.MS_RDONLY, "lowerdir="+settingsDir+":"+podmanSettings)
}

// loginsOf returns where podman keeps a user's logins to registries.
func loginsOf(uid int) string {
	if ofSession := fmt.Sprintf("/run/user/%d", uid); unix.Lstat(ofSession, new(unix.Stat_t)) == nil {
		return ofSession + "/containers/auth.json"
	}
	return fmt.Sprintf("/run/containers/%d/auth.json", uid)
}
