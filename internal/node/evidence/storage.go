package evidence

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/stepmgr/stepmgr/api"
)

// readStorage finds the mount and the device behind a file, in the thread's own
// mount namespace.
func (t thread) readStorage(f file, found note) {
	mounts, _ := mountinfo.GetMountsFromReader(strings.NewReader(t.read("mountinfo")), nil)
	mount := mountOf(f, mounts)
	if mount == nil {
		return
	}
	var device, sysfs string
	if mount.FSType == "devtmpfs" || mount.Mountpoint == "/dev" {
		// For a device node, report the device itself. The filesystem that holds the node
		// is irrelevant.
		device, sysfs = f.path, blockDirectory(f.path)
	} else {
		device, sysfs = mount.Source, fmt.Sprintf("/sys/dev/block/%d:%d", mount.Major, mount.Minor)
		found(func(task *api.StuckTask) { task.Mount, task.FSType = &mount.Mountpoint, &mount.FSType })
	}
	found(func(task *api.StuckTask) { task.Device = known(device) })
	if name := attribute(sysfs, "dm/name"); name != "" {
		suspended := attribute(sysfs, "dm/suspended") == "1"
		found(func(task *api.StuckTask) { task.Device, task.DeviceSuspended = new("/dev/mapper/"+name), &suspended })
	}
}

// mountOf finds the mount that holds a file. The answer is exact for an open file. For any
// other, it compares paths as text, because following a symbolic link would touch the
// filesystem.
func mountOf(f file, mounts []*mountinfo.Info) (best *mountinfo.Info) {
	for _, mount := range mounts {
		switch {
		case f.mountID != 0:
			if mount.ID == f.mountID {
				return mount
			}
		case within(f.path, mount.Mountpoint) && (best == nil || len(mount.Mountpoint) >= len(best.Mountpoint)):
			best = mount // Of two mounts on one directory, the later one hides the earlier.
		}
	}
	return best
}

func within(name, directory string) bool {
	return path.IsAbs(name) && directory != "" && strings.HasPrefix(name+"/", strings.TrimSuffix(directory, "/")+"/")
}

// blockDirectory finds a device node's directory in sysfs, by name alone.
func blockDirectory(node string) string {
	if name, mapped := strings.CutPrefix(node, "/dev/mapper/"); mapped {
		directories, _ := filepath.Glob("/sys/class/block/dm-*")
		for _, directory := range directories {
			if attribute(directory, "dm/name") == name {
				return directory
			}
		}
	}
	return "/sys/class/block/" + path.Base(node)
}

func attribute(directory, name string) string {
	text, _ := os.ReadFile(directory + "/" + name)
	return strings.TrimSpace(string(text))
}
