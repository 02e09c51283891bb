// Package paths says where a manager keeps its files.
package paths

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Paths are the files and directories of one manager, which is either the system's or a user's own.
type Paths struct {
	// Runtime holds the socket, the lock and live state. It does not outlast a boot.
	Runtime string
	// State holds history and the job numbers.
	State string
	// Output holds the kept output of detached steps.
	Output string
	Config string
	// Systemd is the private socket of the matching systemd manager.
	Systemd string
	System  bool
}

// System returns the paths of the system's manager.
func System() Paths {
	return Paths{
		Runtime: "/run/stepmgr",
		State:   "/var/lib/stepmgr",
		Output:  "/var/log/stepmgr",
		Config:  "/etc/stepmgr/stepmgr.yaml",
		Systemd: "/run/systemd/private",
		System:  true,
	}
}

// Own returns the paths of the caller's own manager. For root, that is the system's manager.
func Own() Paths {
	uid := os.Geteuid()
	if uid == 0 {
		return System()
	}
	// XDG_RUNTIME_DIR cannot be trusted: su keeps the previous user's value, and a job may
	// have cleared its environment.
	runtime := os.Getenv("XDG_RUNTIME_DIR")
	if !ownDirectory(runtime) {
		runtime = fmt.Sprintf("/run/user/%d", uid)
	}
	own := Paths{Runtime: filepath.Join(runtime, "stepmgr"), Systemd: filepath.Join(runtime, "systemd/private")}
	if !ownDirectory(runtime) {
		own.Runtime = fmt.Sprintf("/tmp/stepmgr-%d", uid)
	}
	own.State = filepath.Join(own.Runtime, "state")
	if dir := userDirectory("XDG_STATE_HOME", ".local/state"); dir != "" {
		// A home directory can be shared by many nodes, and each node has its own manager.
		host, _ := os.Hostname()
		own.State = filepath.Join(dir, "stepmgr", host)
	}
	own.Output = filepath.Join(own.State, "output")
	if dir := userDirectory("XDG_CONFIG_HOME", ".config"); dir != "" {
		own.Config = filepath.Join(dir, "stepmgr/stepmgr.yaml")
	}
	return own
}

func userDirectory(variable, inHome string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return dir
	}
	if home := os.Getenv("HOME"); ownDirectory(home) {
		return filepath.Join(home, inHome)
	}
	return ""
}

func ownDirectory(path string) bool {
	var stat syscall.Stat_t
	return filepath.IsAbs(path) && syscall.Stat(path, &stat) == nil &&
		stat.Mode&syscall.S_IFMT == syscall.S_IFDIR && int(stat.Uid) == os.Geteuid()
}

// Socket is where the manager listens.
func (p Paths) Socket() string { return filepath.Join(p.Runtime, "stepmgr.sock") }

// HasSystemd reports whether a systemd manager is there to place jobs.
func (p Paths) HasSystemd() bool {
	// The socket is missing for a moment during daemon-reexec; these directories are not.
	marker := "units"
	if p.System {
		marker = "system"
	}
	_, errMarker := os.Stat(filepath.Join(filepath.Dir(p.Systemd), marker))
	if p.System {
		return errMarker == nil
	}
	_, errSocket := os.Stat(p.Systemd)
	return errMarker == nil || errSocket == nil
}

// MakeRuntime creates the runtime directory, and refuses one that somebody else controls.
func (p Paths) MakeRuntime() error {
	mode := os.FileMode(0o700)
	if p.System {
		mode = 0o755
	}
	if err := os.MkdirAll(p.Runtime, mode); err != nil {
		return err
	}
	if info, err := os.Lstat(p.Runtime); err != nil || !info.IsDir() || !ownDirectory(p.Runtime) {
		return fmt.Errorf("%s is not a directory of your own; remove it, or set XDG_RUNTIME_DIR", p.Runtime)
	}
	return os.Chmod(p.Runtime, mode)
}
