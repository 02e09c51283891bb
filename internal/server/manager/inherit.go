package manager

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/spawn/anchor"
	"github.com/stepmgr/stepmgr/internal/node/spawn/inherit"
)

// readInheritance reads the state of the calling process that its detached tasks inherit.
func (m *Manager) readInheritance(request *startRequest, owner uint32) (inherit.Inheritance, error) {
	var state inherit.State
	caller, _, err := proc.Pin(request.caller.PID)
	if err == nil {
		defer caller.Close()
		state, err = inherit.Read(request.ctx, caller)
	}
	if errors.Is(err, proc.ErrGone) {
		return inherit.Inheritance{}, api.Errorf(api.AccessDenied, "the caller, process %d, has exited, and the command would inherit its limits; stay until the reply", request.caller.PID)
	} else if err != nil {
		return inherit.Inheritance{}, fmt.Errorf("read what the command inherits: %w", err)
	}
	// If the caller may use all the CPUs of its cpuset, it has no affinity mask to pass on.
	allowed, _ := m.placer.Node.Group(request.from.at).AllowedCPUs()
	if allowed == nil {
		allowed, _ = hardware.OnlineCPUs(hardware.System())
	}
	if allowed != nil && len(allowed.Minus(state.CPUs)) == 0 {
		state.CPUs = nil
	}
	return state.For(request.caller.UID, owner), nil
}

// applyInheritance applies the inherited state to the held tasks, and returns warnings for the
// caller.
func (s *step) applyInheritance(start *startRequest) ([]string, error) {
	warnings, err := start.inheritance.Apply(start.ctx, s.tasks)
	if slices.ContainsFunc(s.tasks, (*proc.Handle).Exited) {
		return nil, anchor.ErrNoMemory // As during the fork, only the OOM killer ends a held task.
	}
	// Log the warnings too, because a D-Bus reply has no place for them.
	for _, warning := range warnings {
		s.log().Warn(warning)
	}
	return warnings, err
}
