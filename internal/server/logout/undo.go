package logout

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// Lingering outlasts a reboot, and jobs do not. So while lingering is on for the sake of
// jobs, the user has undoUnit enabled. After a crash of the node, the lingering starts the
// user's systemd, which starts that unit. The unit runs a manager, which turns the lingering
// off.
const undoUnit = `[Unit]
Description=Turn off the lingering that jobs of stepmgr needed
ConditionHost=%s

[Service]
ExecStart=%q daemon --on-demand

` + stampPrefix + "%s\n"

const stampPrefix = "# Lingering was turned on at: "

// undoPaths returns the unit's file, and the link that enables it. Their names include the
// host's name, because many nodes can share a home directory.
func undoPaths() (file, link string, err error) {
	home, errHome := os.UserHomeDir()
	host, errHost := os.Hostname()
	dir, name := filepath.Join(home, ".local/share/systemd/user"), "stepmgr-linger-"+unit.UnitNameEscape(host)+".service"
	return filepath.Join(dir, name), filepath.Join(dir, "default.target.wants", name), errors.Join(errHome, errHost)
}

func writeUndoUnit(stamp string) error {
	file, link, errPaths := undoPaths()
	binary, errBinary := os.Executable()
	host, errHost := os.Hostname()
	if err := errors.Join(errPaths, errBinary, errHost); err != nil {
		return err
	} else if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return err
	} else if err := os.Symlink(file, link); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// The unit has to be whole after a loss of power, which is when it is needed.
	draft, err := os.OpenFile(file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(draft, undoUnit, host, strings.ReplaceAll(binary, "%", "%%"), stamp)
	if err = errors.Join(err, draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), file)
}

// readUndoUnit returns the stamp that was saved with the unit, if there is one.
func readUndoUnit() (stamp string, exists bool) {
	file, _, err := undoPaths()
	if err != nil {
		return "", false
	}
	text, err := os.ReadFile(file)
	_, stamp, _ = strings.Cut(string(text), stampPrefix)
	return strings.TrimSpace(stamp), err == nil
}

func removeUndoUnit() error {
	file, link, err := undoPaths()
	if err != nil {
		return nil // Without a home, none can have been written.
	}
	return errors.Join(os.RemoveAll(link), os.RemoveAll(file))
}
