package slurm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	notify "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	// GuardFlag, followed by a site as JSON, makes the program call RunGuard.
	GuardFlag = "--guard-slurm-step"
	guardName = "stepmgr-guard"
	// managerTimeout is how long the emptied cgroups are kept, so that the manager can
	// read their counters.
	managerTimeout = 5 * time.Second
	// pollEvery is how often the guard checks the step even without an event. There is no
	// event for a freeze that a blocked process holds up, or for a slice that is created
	// during a suspension.
	pollEvery = 2 * time.Second
)

// startGuard starts a job's guard as a systemd service, so that it outlives the manager. A
// guard runs until Slurm's step ends, so an earlier job with the same id may already have
// started it.
func startGuard(ctx context.Context, systemd *scope.Conn, site placement.Site, jobID string) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	text, err := json.Marshal(site)
	if err != nil {
		return err
	}
	err = systemd.StartService(ctx, scope.Service{
		Name:        scope.Name("service", "stepmgr", "guard", jobID, strconv.Itoa(site.Slurm.Stepd.PID)),
		Description: "stepmgr guard of job " + jobID,
		Command:     []string{binary, GuardFlag, string(text)},
	})
	if errors.Is(err, scope.ErrExists) {
		return nil
	}
	return err
}

// RunGuard freezes, thaws and ends a job whenever Slurm does so to its step, whether or
// not a manager is running. It returns an exit status. systemd restarts the guard after a
// failure.
func RunGuard(siteText string) int {
	var site placement.Site
	if err := json.Unmarshal([]byte(siteText), &site); err != nil || site.Slurm == nil || site.Job == nil {
		fmt.Fprintf(os.Stderr, "%s is for the manager's own use; see \"stepmgr --help\"\n", GuardFlag)
		return 1
	}
	_ = os.WriteFile("/proc/self/comm", []byte(guardName), 0) // The name is only for ps.
	_, _ = notify.SdNotify(false, notify.SdNotifyReady)       // If this fails, systemd reports the failed start.
	err := follow(site)
	if err == nil {
		err = cleanUp(context.Background(), site)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot guard %s: %v\n", site.Job.Path(), err)
		return 1
	}
	return 0
}

// follow keeps the job's slice frozen whenever Slurm's step is, and returns once that step
// has ended. It does not use inotify, because root may have only 128 instances, and a node
// may run more steps than that.
func follow(site placement.Site) error {
	layout, err := migrate.Detect()
	if err != nil {
		return err
	}
	node := &migrate.Node{Layout: layout}
	step, slice := StepOf(node, site), node.Group(site.Job).V2().Dir()
	changed := make(chan struct{}, 1)
	go notifyOfEvents(step.tasks().V2().Dir(), changed)
	proc.Open(step.Stepd).AfterExit(context.Background(), func() { cgroup.Notify(changed) })
	for ticks := time.Tick(pollEvery); !step.Ended(); {
		// Write the file directly. Group.Freeze would wait until every process is frozen,
		// and could miss a resumption in the meantime.
		if wanted := freezeRequest(step.tasks().V2().Dir()); wanted != freezeRequest(slice) {
			if err := slice.Write("cgroup.freeze", wanted); err != nil && !cgroup.Gone(err) {
				return err
			}
		}
		select {
		case <-changed:
		case <-ticks:
		}
	}
	return nil
}

// notifyOfEvents sends on changed whenever a cgroup's cgroup.events changes. It returns
// when the file can no longer be read.
func notifyOfEvents(dir cgroup.Dir, changed chan<- struct{}) {
	events, err := unix.Open(dir.File("cgroup.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(events)
	// The poll waits for a change since the last read.
	for text := make([]byte, 256); ; {
		_, err := unix.Pread(events, text, 0)
		if cgroup.Notify(changed); err != nil {
			return
		}
		// An interrupted poll only causes one extra check.
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1)
	}
}

// cleanUp ends the job, and removes its slice.
func cleanUp(ctx context.Context, site placement.Site) error {
	node, err := migrate.Open()
	if err != nil {
		return err
	}
	slice := node.Group(site.Job)
	withTimeout, cancel := context.WithTimeout(ctx, managerTimeout)
	defer cancel()
	killTasks(withTimeout, node, slice)
	// Thaw the anchors, which hold the tasks' exit statuses and must be able to report them.
	if err := slice.Thaw(); err != nil {
		return err
	}
	_ = slice.WaitEmpty(withTimeout) // Give the manager time to finish, and then kill what is left.
	if err := slice.Kill(ctx); err != nil {
		return err
	} else if err := slice.Remove(ctx); err != nil {
		return err
	}
	return StepOf(node, site).finishRemovalOfJob(ctx)
}

// killTasks kills every process in the slice except the anchors, and waits for that until ctx ends.
func killTasks(ctx context.Context, node *migrate.Node, slice *migrate.Group) {
	var kills sync.WaitGroup
	for _, at := range placement.AllButAnchors(slice) {
		kills.Go(func() { _ = node.Group(at).Kill(ctx) }) // The caller kills the whole slice afterwards.
	}
	kills.Wait()
}
