package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
)

// maxKinds limits how many groups of blocked tasks are described.
const maxKinds = 4

func safe(text *string) string {
	if text == nil {
		return ""
	}
	return safetext.Line(*text)
}

func task(t api.StuckTask) string {
	name := fmt.Sprintf("process %d", t.PID)
	if t.TID != 0 && t.TID != t.PID {
		name = fmt.Sprintf("thread %d of %s", t.TID, name)
	}
	if t.Comm != nil {
		name += " (" + safe(t.Comm) + ")"
	}
	return name
}

// tasks describes blocked tasks, and says what may free them. Tasks that wait in the same
// place are described together.
func (a *Account) tasks(all []api.StuckTask) {
	var kinds [][]api.StuckTask
	for _, t := range all {
		i := slices.IndexFunc(kinds, func(kind []api.StuckTask) bool { return alike(kind[0], t) })
		if i < 0 {
			i, kinds = len(kinds), append(kinds, nil)
		}
		kinds[i] = append(kinds[i], t)
	}
	for _, kind := range kinds[:min(len(kinds), maxKinds)] {
		a.task(kind[0])
		if len(kind) > 1 {
			a.say("The same goes for %s.", quantity.FormatCount(len(kind)-1, "other task"))
		}
	}
	if len(kinds) > maxKinds {
		a.say("Other tasks wait elsewhere; --json lists them.")
	}
}

func alike(a, b api.StuckTask) bool {
	key := func(t api.StuckTask) [5]string {
		return [5]string{safe(t.State), safe(t.Wchan), safe(t.Syscall), safe(t.Mount), safe(t.Device)}
	}
	return key(a) == key(b)
}

func (a *Account) task(t api.StuckTask) {
	line := task(t) + " is blocked"
	if safe(t.State) == "R" {
		line = task(t) + " is busy"
	}
	line += " in " + cmp.Or(safe(t.Syscall), "the kernel")
	if t.Path != nil {
		line += " on " + safe(t.Path)
	}
	if t.State != nil && t.Wchan != nil {
		line += fmt.Sprintf(" (state %s, in %s)", safe(t.State), safe(t.Wchan))
	} else if t.State != nil {
		line += fmt.Sprintf(" (state %s)", safe(t.State))
	}
	a.say("%s.", line)

	suspended := t.DeviceSuspended != nil && *t.DeviceSuspended
	switch {
	case t.Mount != nil:
		line = fmt.Sprintf("That is on the mount %s (%s, from %s)", safe(t.Mount), safe(t.FSType), cmp.Or(safe(t.Device), "an unknown source"))
		if suspended {
			line += ", whose device is suspended"
		} else if frozen(t) {
			line += ", which appears to be frozen"
		}
		a.say("%s.", line)
	case suspended:
		a.say("That is the device %s, which is suspended.", safe(t.Device))
	case t.Device != nil && safe(t.Device) != safe(t.Path):
		a.say("That is the device %s.", safe(t.Device))
	}
	a.advise("%s", remedy(t))
}

// frozen reports whether a task waits for the lock that keeps writers out of a frozen filesystem.
func frozen(t api.StuckTask) bool {
	return waitsIn(t, "percpu_rwsem_wait", "sb_start_write")
}

func waitsIn(t api.StuckTask, parts ...string) bool {
	where := safe(t.Wchan) + " " + strings.Join(t.Stack, " ")
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(where, part) })
}

// remedy says what may unblock a task. It quotes the paths that it puts into commands,
// because a user may have chosen the name of the mount.
func remedy(t api.StuckTask) string {
	fstype := safe(t.FSType)
	switch {
	case t.DeviceSuspended != nil && *t.DeviceSuspended && t.Device != nil:
		return "Unless it is suspended on purpose, resume the device as root: " + safetext.Command([]string{"dmsetup", "resume", *t.Device})
	case t.Mount != nil && frozen(t):
		return "Unless a snapshot is being taken, thaw it as root: " + safetext.Command([]string{"fsfreeze", "--unfreeze", *t.Mount})
	case t.Mount != nil && strings.HasPrefix(fstype, "fuse"):
		return fmt.Sprintf("Check the program that serves %s; if it is past saving, abort its connection in /sys/fs/fuse/connections.", safe(t.Mount))
	case slices.Contains([]string{"nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "9p"}, fstype):
		return fmt.Sprintf("Check the server behind %s and the network to it; dmesg may name it.", cmp.Or(safe(t.Device), safe(t.Mount)))
	case waitsIn(t, "nfs_", "nfs4_", "rpc_wait", "ptlrpc_", "ceph_", "cifs_", "fuse_"):
		return "It waits for a filesystem's server; look in dmesg for one that does not answer."
	case waitsIn(t, "refrigerator"):
		return "It is frozen by a cgroup v1 freezer; write THAWED to freezer.state in the cgroups above it."
	case t.Device != nil:
		return fmt.Sprintf("Look in dmesg for errors or timeouts of %s.", safe(t.Device))
	}
	return "Look in dmesg for a hung task or a driver's error; --json has the kernel stack, where it could be read."
}
