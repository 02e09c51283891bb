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
	// managerPatience is how long the emptied cgroups stay for the manager to read their counters.
	managerPatience = 5 * time.Second
	// lookEvery is how often the guard looks without an event. No event tells of a freeze that
	// a blocked process holds up, or of a slice that is made during a suspension.
	lookEvery = 2 * time.Second
)

// startGuard starts the guard of a job's site as a service, so that it outlives the manager.
// The guard stays until Slurm's step ends, and so may be there from an earlier job of that id.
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

// RunGuard does to a job what Slurm does to its step, whether or not a manager runs. It
// returns an exit status. systemd starts it again after a failure.
func RunGuard(siteText string) int {
	var site placement.Site
	if err := json.Unmarshal([]byte(siteText), &site); err != nil || site.Slurm == nil || site.Job == nil {
		fmt.Fprintf(os.Stderr, "%s is for the manager's own use; see \"stepmgr --help\"\n", GuardFlag)
		return 1
	}
	_ = os.WriteFile("/proc/self/comm", []byte(guardName), 0) // The name is only for ps.
	_, _ = notify.SdNotify(false, notify.SdNotifyReady)       // Without it the start fails, and says so.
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

// follow keeps the job's slice frozen whenever Slurm's step is, and returns once that step has ended.
// It takes no inotify instance, because root has only 128 of those and a node may run more steps.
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
	for looks := time.Tick(lookEvery); !step.Ended(); {
		// Group.Freeze would wait for every process, and miss the resumption meanwhile.
		if wanted := freezeRequest(step.tasks().V2().Dir()); wanted != freezeRequest(slice) {
			if err := slice.Write("cgroup.freeze", wanted); err != nil && !cgroup.Gone(err) {
				return err
			}
		}
		select {
		case <-changed:
		case <-looks:
		}
	}
	return nil
}

// notifyOfEvents signals changed at each change of a cgroup's events, for as long as it can read them.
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
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1) // An interruption costs one more look.
	}
}

// cleanUp ends the job, and removes its slice.
func cleanUp(ctx context.Context, site placement.Site) error {
	node, err := migrate.Open()
	if err != nil {
		return err
	}
	slice := node.Group(site.Job)
	patience, cancel := context.WithTimeout(ctx, managerPatience)
	defer cancel()
	killTasks(patience, node, slice)
	// The anchors hold the tasks' exit statuses, and must be able to tell them.
	if err := slice.Thaw(); err != nil {
		return err
	}
	_ = slice.WaitEmpty(patience) // What the manager has not ended by then is ended here.
	if err := slice.Kill(ctx); err != nil {
		return err
	} else if err := slice.Remove(ctx); err != nil {
		return err
	}
	return StepOf(node, site).finishRemovalOfJob(ctx)
}

// killTasks kills all but the anchors, and waits for that until ctx ends.
func killTasks(ctx context.Context, node *migrate.Node, slice *migrate.Group) {
	var kills sync.WaitGroup
	for _, at := range placement.AllButAnchors(slice) {
		kills.Go(func() { _ = node.Group(at).Kill(ctx) }) // The kill of the whole slice follows.
	}
	kills.Wait()
}
