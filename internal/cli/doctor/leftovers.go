package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/scope"
)

func (s savedState) owns(name string) bool {
	return slices.ContainsFunc(s.steps, func(step store.Step) bool { return step.Site.Slice == name || step.Site.Scope == name })
}

// unowned returns the units that belong to no saved step. If a whole slice is unowned, it
// returns the slice but not the scopes inside it.
func unowned(units []unit, state savedState) []unit {
	return slices.DeleteFunc(slices.Clone(units), func(u unit) bool {
		return state.owns(u.name) || u.name != u.slice && !state.owns(u.slice)
	})
}

// checkLeftovers finds cgroups that belong to no step. A manager saves a step before it
// creates the step's cgroups, and deletes the saved step only after it has removed them.
// So a cgroup is a leftover if it exists both before and after the saved state is read,
// and no saved step owns it.
func checkLeftovers(ctx context.Context, s subject) (o outcome) {
	p := paths.Own()
	units := scanUnits(s.layout)
	state, err := readSaved(p)
	if err != nil {
		return failure(err)
	} else if len(state.damaged) > 0 {
		return outcome{summary: "not judged while a state file is damaged"}
	}
	for _, u := range unowned(units, state) {
		where := fmt.Sprintf("%s (%s)", u.name, u.dirs[0].dir)
		switch busy := u.populated(); {
		case !u.stillExists():
		case busy:
			o.add(UnownedProcesses, where+" holds processes, but no saved step owns it, so nothing will end them", endProcesses(p, u))
		case !s.fix:
			o.add(LeakedCgroup, where+" is empty, and no saved step owns it", "stepmgr doctor --fix")
		default:
			if err := remove(ctx, p, u); err == nil {
				o.add(LeakRemoved, "removed "+where, "")
			} else if !errors.Is(err, errInUse) {
				o.add(LeakedCgroup, fmt.Sprintf("%s is empty and unowned, but cannot be removed: %v", where, err), "stepmgr doctor --fix")
			}
		}
	}
	if len(o.findings) == 0 {
		o.summary = "every cgroup of stepmgr belongs to a step"
	}
	return o
}

func endProcesses(p paths.Paths, u unit) string {
	dirs := []string{"find"}
	for _, s := range u.dirs {
		dirs = append(dirs, string(s.dir))
	}
	if p.HasSystemd() && slices.ContainsFunc(dirs, func(dir string) bool { return strings.Contains(dir, "/stepmgr.slice/") }) {
		systemctl := "systemctl "
		if !p.System {
			systemctl += "--user "
		}
		return systemctl + shell("kill", "--signal=KILL", u.name) + "; stepmgr doctor --fix"
	}
	return shell(dirs...) + " -name cgroup.procs -exec cat {} + | sort -u | xargs -r kill -KILL; stepmgr doctor --fix"
}

var errInUse = errors.New("a step has taken it")

// remove removes a leaked unit. It reads the saved state again before each change, because
// a new job with the same id may have started in the meantime.
func remove(ctx context.Context, p paths.Paths, u unit) error {
	stillLeaked := func() error {
		state, err := readSaved(p)
		if err == nil && (len(state.damaged) > 0 || state.owns(u.name) || u.populated()) {
			return errInUse
		}
		return err
	}
	if p.HasSystemd() {
		systemd := scope.Open(p.Systemd)
		defer systemd.Close()
		active, err := systemd.ActiveState(ctx, u.name)
		if err == nil && active != "inactive" {
			if err = stillLeaked(); err == nil {
				err = systemd.Stop(ctx, u.name)
			}
		}
		if err != nil {
			return err
		}
	}
	for _, s := range u.dirs {
		// List the tree before checking the state again, so that a cgroup that is created
		// after the check is not removed.
		tree, err := s.dir.Tree()
		tooDeep := errors.Is(err, unix.ENAMETOOLONG)
		if err != nil && !tooDeep {
			return err
		} else if err := stillLeaked(); err != nil {
			return err
		} else if !s.stillExists() {
			continue
		}
		if tooDeep {
			if err := s.dir.Remove(); err != nil {
				return err
			}
		}
		for _, dir := range tree {
			if err := unix.Rmdir(string(dir)); err != nil && !cgroup.Gone(err) {
				return fmt.Errorf("%s: %w", dir, err)
			}
		}
	}
	return nil
}
