// Package jobsonly keeps users from opening the pool's jobs_only devices outside jobs.
//
// It attaches a device filter to each of the slices in which systemd runs users'
// processes. The jobs of the system's manager are in a slice of their own, which has no
// such filter.
package jobsonly

import (
	"errors"
	"io/fs"
	"math"
	"path"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/unified"
)

// These are the boundaries of systemd's uid ranges.
const (
	firstPerson  = 1000
	firstDynamic = 61184
	lastDynamic  = 65519
	nobody       = 65534
)

// filteredUsers says whom the filter of each slice applies to.
var filteredUsers = map[string][]unified.UIDRange{
	"user.slice": {{First: 1, Last: math.MaxUint32}},
	// Users' cron jobs run here. So do daemons under system accounts, which may need the
	// devices and are exempt.
	"system.slice": {
		{First: firstPerson, Last: firstDynamic - 1},
		{First: lastDynamic + 1, Last: nobody - 1},
		{First: nobody + 1, Last: math.MaxUint32},
	},
}

// Remove takes the filters away. It succeeds on a node that cannot have any.
func Remove(p paths.Paths, layout migrate.Layout) error {
	top, found := systemdTop(p, layout)
	if !found {
		return nil
	}
	if err := deny(top, nil); !errors.Is(err, cgroup.ErrUnsupported) {
		return err
	}
	return nil
}

// Applied reports whether the kernel has exactly the filters that the settings ask for.
// Call it only if there is no Obstacle, or if the settings ask for none.
func Applied(settings config.Config, p paths.Paths, layout migrate.Layout) (bool, error) {
	top, found := systemdTop(p, layout)
	if !found {
		return !Wanted(settings), nil
	}
	applied, rules := true, rulesFor(hardware.Pool(settings.Gres).JobsOnlyFiles)
	err := eachSlice(top, func(slice *unified.Group, users []unified.UIDRange) error {
		same, err := slice.DeniesUsers(users, rules)
		applied = applied && (same || err != nil)
		return err
	})
	if !Wanted(settings) && errors.Is(err, cgroup.ErrUnsupported) {
		return true, nil
	}
	return applied && err == nil, err
}

// systemdTop finds the cgroup v2 directory that holds the slices of the system's systemd.
// It finds none for a user's own manager, which must not touch those slices.
func systemdTop(p paths.Paths, layout migrate.Layout) (top cgroup.Dir, found bool) {
	v2, hasV2 := layout.V2()
	if !p.System || !hasV2 || !p.HasSystemd() {
		return "", false
	}
	root := "/"
	// In a container without a cgroup namespace, the slices at the root are the host's.
	if systemd, err := migrate.Locate(1); err == nil && path.Base(systemd[v2.Key()]) == "init.scope" {
		root = path.Dir(systemd[v2.Key()])
	}
	top, _, found = v2.Resolve(root)
	return top, found
}

// rulesFor returns the rules that deny reading and writing the devices. They do not deny
// mknod, because NVIDIA's helper creates the device nodes on behalf of the first program
// that uses them. A missing file is skipped, since loading the configuration has already
// warned about it.
func rulesFor(files []string) (rules []cgroup.DeviceRule) {
	for _, file := range files {
		if rule, err := cgroup.StatDevice(file, cgroup.DeviceRead|cgroup.DeviceWrite); err == nil {
			rules = append(rules, rule)
		}
	}
	return rules
}

func deny(top cgroup.Dir, rules []cgroup.DeviceRule) error {
	return eachSlice(top, func(slice *unified.Group, users []unified.UIDRange) error { return slice.DenyUsers(users, rules) })
}

// eachSlice calls do for each filtered slice, and continues after an error. It skips a
// stopped slice, which has no cgroup and no processes.
func eachSlice(top cgroup.Dir, do func(*unified.Group, []unified.UIDRange) error) (failure error) {
	for name, users := range filteredUsers {
		slice := unified.Hierarchy{}.Group(cgroup.Dir(path.Join(string(top), name)))
		if err := do(slice, users); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = err
		}
	}
	return failure
}
