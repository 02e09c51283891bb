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

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/node/placement"
	"github.com/stepmgr/stepmgr/migrate"
	"github.com/stepmgr/stepmgr/scope"
)

const (
	// GuardFlag, followed by a site as JSON, makes the program call RunGuard.
	GuardFlag = "--guard-slurm-step"
	guardName = "stepmgr-guard"
	// managerPatience is how long the emptied cgroups stay for the manager to read their counters.
	managerPatience = 5 * time.Second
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
	node, err := migrate.Open()
	if err == nil {
		_, _ = notify.SdNotify(false, notify.SdNotifyReady) // Without it the start fails, and says so.
		err = guard{StepOf(node, site), node.Group(site.Job)}.run(context.Background())
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot guard %s: %v\n", site.Job.Path(), err)
		return 1
	}
	return 0
}

type guard struct {
	step  Step
	slice *migrate.Group
}

func (g guard) run(ctx context.Context) error {
	live, ended := context.WithCancel(ctx)
	go func() { _ = g.step.AwaitEnd(live); ended() }()
	if err := g.followSuspension(live); err != nil && !g.step.Ended() {
		return err
	}
	patience, cancel := context.WithTimeout(ctx, managerPatience)
	defer cancel()
	g.killTasks(patience)
	// The anchors hold the tasks' exit statuses, and must be able to tell them.
	if err := g.slice.Thaw(); err != nil {
		return err
	}
	_ = g.slice.WaitEmpty(patience) // What the manager has not ended by then is ended here.
	if err := g.slice.Kill(ctx); err != nil {
		return err
	} else if err := g.slice.Remove(ctx); err != nil {
		return err
	}
	return g.step.finishRemovalOfJob(ctx)
}

// followSuspension keeps the slice frozen whenever Slurm's step is, until ctx ends.
func (g guard) followSuspension(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	stopRequests, err := g.step.tasks().V2().WatchFreezeRequests(changed)
	if err != nil {
		return err
	}
	defer stopRequests()
	// The slice may be made while the step is suspended.
	stopChildren, err := g.step.node.WatchChildren(g.step.job(), changed)
	if err != nil {
		return err
	}
	defer stopChildren()
	for {
		wanted := "0"
		if g.step.Suspended() {
			wanted = "1"
		}
		// Group.Freeze would wait for every process, and miss the resumption meanwhile.
		if err := g.slice.V2().Dir().Write("cgroup.freeze", wanted); err != nil && !cgroup.Gone(err) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// killTasks kills all but the anchors, and waits for that until ctx ends.
func (g guard) killTasks(ctx context.Context) {
	var kills sync.WaitGroup
	for _, at := range placement.AllButAnchors(g.slice) {
		kills.Go(func() { _ = g.step.node.Group(at).Kill(ctx) }) // The kill of the whole slice follows.
	}
	kills.Wait()
}
