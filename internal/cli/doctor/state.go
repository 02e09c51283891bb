package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/core/job"
	"github.com/stepmgr/stepmgr/internal/node/store"
	"github.com/stepmgr/stepmgr/internal/server/ondemand"
)

// savedState is a manager's live state, as read from its runtime directory. Root never
// reads the state of a user's manager, because the user could forge it and so make the
// node look unhealthy.
type savedState struct {
	steps []store.Step
	// damaged lists the files that cannot be read as a step.
	damaged []string
}

func stepsDir(p paths.Paths) string { return filepath.Join(p.Runtime, "steps") }

func readSaved(p paths.Paths) (state savedState, err error) {
	// List the directory several times, because one listing can miss a file that is being replaced.
	names := map[string]bool{}
	for range 3 {
		entries, err := os.ReadDir(stepsDir(p))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return savedState{}, err
		}
		for _, entry := range entries {
			if strings.HasSuffix(entry.Name(), ".json") {
				names[entry.Name()] = true
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		path := filepath.Join(stepsDir(p), name)
		data, err := os.ReadFile(path)
		var step store.Step
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil || json.Unmarshal(data, &step) != nil || step.Record.Key == "" || step.Phase == "" || step.Site.Scope == "":
			state.damaged = append(state.damaged, path)
		default:
			state.steps = append(state.steps, step)
		}
	}
	return state, nil
}

func checkState(context.Context, subject) outcome { return judgeState(paths.Own()) }

func judgeState(p paths.Paths) (o outcome) {
	state, err := readSaved(p)
	if err != nil {
		return failure(err)
	}
	running := managerRuns(p)
	for _, path := range state.damaged {
		o.add(StateDamaged, path+" is damaged; a manager that starts sets it aside, and carries on from its copy in the history", restartManager(p, running))
	}
	reportDamagedFiles(&o, stepsDir(p))
	live := 0
	for _, step := range state.steps {
		if step.Phase != job.StageFinished {
			live++
		}
	}
	o.summary = quantity.FormatCount(live, "live step")
	if live > 0 && !running {
		o.add(NoManager, "no manager looks after "+quantity.FormatCount(live, "live step")+", so time limits and cleanup wait", restartManager(p, false))
	}
	return o
}

// managerRuns reports whether a process holds the manager's lock. It does not take the lock.
func managerRuns(p paths.Paths) bool {
	file, err := os.Open(filepath.Join(p.Runtime, "lock"))
	if err != nil {
		return false
	}
	defer file.Close()
	region := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &region) == nil && region.Type != unix.F_UNLCK
}

func restartManager(p paths.Paths, running bool) string {
	switch {
	case p.System && ondemand.ServiceInstalled():
		return "systemctl restart stepmgr.service"
	case !running:
		return "stepmgr list"
	case !p.HasSystemd():
		return fmt.Sprintf("fuser -k -TERM %s; stepmgr list", shell(filepath.Join(p.Runtime, "lock")))
	case p.System:
		return "systemctl restart " + ondemand.Unit
	}
	return "systemctl --user restart " + ondemand.Unit
}
