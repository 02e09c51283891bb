package scope

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
)

// ErrExists means that a unit of the same name is in use.
var ErrExists = errors.New("the unit already exists")

// A Scope is a transient scope whose cgroup subtree is delegated to the caller.
// systemd leaves it running after an OOM kill, puts no limit on its tasks, and
// forgets it as soon as it ends.
type Scope struct {
	Name        string
	Description string
	// Slice is the name of the slice that holds it.
	Slice string
	// PID is its first process. The scope ends, and its cgroups are deleted with
	// their counters, when its last process does.
	PID int
	// Controllers are delegated besides those that systemd delegates anyway.
	Controllers []string
	// OnlyControllers delegates only Controllers, and not those that systemd delegates by
	// default.
	OnlyControllers bool
	// Requisite names a unit that must be active, and whose stop also stops this one.
	Requisite string
	// StopTimeout is how long a stop waits between SIGTERM and SIGKILL.
	StopTimeout time.Duration
}

// A Slice is a transient slice that goes away after its last unit.
type Slice struct {
	Name        string
	Description string
	// Limits are requests. systemd accepts some that it does not enforce, so read
	// them back from the kernel.
	Limits cgroup.Limits
}

// A Service is a transient service that reports readiness with sd_notify and is
// restarted when it fails.
type Service struct {
	Name        string
	Description string
	// Command starts with an absolute path.
	Command     []string
	Environment []string
	// Before names the units that a shutdown must stop first.
	Before []string
	// EndsOwnHelpers makes systemd kill only the main process, and leave the other processes
	// to the service. systemd then does not wait for a helper that cannot die, and does not
	// stop the service when a helper is OOM-killed.
	EndsOwnHelpers bool
}

var collect = prop("CollectMode", "inactive-or-failed")

// description escapes "%", which systemd would otherwise read as the start of a specifier.
func description(text string) property {
	return prop("Description", strings.ReplaceAll(text, "%", "%%"))
}

// StartScope starts a scope, and returns once its process is in it. If slice is
// not nil it is made in the same call, since a slice made alone would be
// collected before the scope could start.
func (c *Conn) StartScope(ctx context.Context, scope Scope, slice *Slice) error {
	properties := []property{
		description(scope.Description),
		prop("Slice", scope.Slice),
		prop("PIDs", []uint32{uint32(scope.PID)}),
		prop("Delegate", true),
		prop("TasksMax", uint64(math.MaxUint64)),
		prop("OOMPolicy", "continue"),
		collect,
	}
	if scope.StopTimeout > 0 {
		properties = append(properties, prop("TimeoutStopUSec", uint64(scope.StopTimeout.Microseconds())))
	}
	if scope.OnlyControllers {
		// Setting this property adds to it, and only an empty list clears it.
		properties = append(properties, prop("DelegateControllers", []string{}))
	}
	if len(scope.Controllers) > 0 {
		properties = append(properties, prop("DelegateControllers", scope.Controllers))
	}
	if scope.Requisite != "" {
		properties = append(properties, prop("Requisite", []string{scope.Requisite}), prop("After", []string{scope.Requisite}))
	}
	var auxiliary *auxiliaryUnit
	if slice != nil {
		auxiliary = &auxiliaryUnit{slice.Name, append(limitProperties(slice.Limits.Without(cgroup.CPUs), false),
			description(slice.Description), prop("StopWhenUnneeded", true), collect)}
	}
	err := c.start(ctx, scope.Name, properties, auxiliary)
	if err != nil || slice == nil || !slice.Limits.Has(cgroup.CPUs) {
		return err
	}
	// The CPUs are set in a separate call because of systemd 247. At a reload, it adds the
	// CPUs that a unit was created with to those that were set later. A unit that was created
	// without any keeps only the latest set.
	return c.SetLimits(ctx, slice.Name, slice.Limits)
}

// StartService starts a service and returns once it is ready.
func (c *Conn) StartService(ctx context.Context, service Service) error {
	type command struct {
		Path          string
		Args          []string
		IgnoreFailure bool
	}
	args := make([]string, len(service.Command))
	for i, arg := range service.Command {
		args[i] = strings.ReplaceAll(arg, "$", "$$")
	}
	properties := []property{
		description(service.Description),
		prop("Type", "notify"),
		prop("ExecStart", []command{{service.Command[0], args, false}}),
		prop("Environment", append([]string{}, service.Environment...)),
		prop("Before", append([]string{}, service.Before...)),
		prop("Restart", "on-failure"),
		prop("StartLimitIntervalUSec", uint64(10*time.Second/time.Microsecond)),
		prop("StartLimitBurst", uint32(30)),
		collect,
	}
	if service.EndsOwnHelpers {
		properties = append(properties, prop("KillMode", "process"), prop("OOMPolicy", "continue"))
	}
	return c.start(ctx, service.Name, properties, nil)
}

func (c *Conn) start(ctx context.Context, name string, properties []property, auxiliary *auxiliaryUnit) error {
	// A unit that has just ended keeps its name until systemd has collected it.
	const collectAttempts = 8
	var pause backoff
	unanswered := false
	for clashes := 0; ; {
		l, err := c.connect(ctx)
		if err != nil {
			return fmt.Errorf("start %s: %w", name, err)
		}
		sent, extra := c.known(properties), []auxiliaryUnit{}
		var extraSent []property
		if auxiliary != nil {
			extraSent = c.known(auxiliary.Properties)
			extra = append(extra, auxiliaryUnit{auxiliary.Name, extraSent})
		}
		err = l.runJob(ctx, "StartTransientUnit", name, "fail", sent, extra)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errDisconnected):
			unanswered = true
		case c.learnRejection(err, sent, extraSent):
		case errorIs(err, busName+".UnitExists"):
			state, err := c.settledState(ctx, name)
			switch {
			case err != nil:
				return fmt.Errorf("start %s: %w", name, err)
			case state == "active" && unanswered:
				return nil // The call that went unanswered was carried out.
			case state == "active" || clashes == collectAttempts:
				return fmt.Errorf("start %s: %w", name, ErrExists)
			case state == "failed":
				_ = l.manager(ctx, "ResetFailedUnit", name) // If this fails, so does the next attempt.
			}
			clashes++
			pause.wait(ctx)
		default:
			return fmt.Errorf("start %s: %w", name, err)
		}
	}
}

// settledState polls until a unit is no longer starting, and returns its state. It cannot
// wait for the start job's result, which was lost with the connection on which the job was
// queued.
func (c *Conn) settledState(ctx context.Context, name string) (string, error) {
	var pause backoff
	for {
		status, err := c.status(ctx, name)
		if err != nil || (status.JobType != "start" && status.ActiveState != "activating") {
			return status.ActiveState, err
		}
		if !pause.wait(ctx) {
			return "", noAnswer(ctx)
		}
	}
}
