package inspect

import (
	"context"

	"github.com/stepmgr/stepmgr/internal/node/proc"
	"github.com/stepmgr/stepmgr/internal/node/stepd"
)

// A Stepd is a step's supervisor, slurmstepd.
type Stepd struct {
	PID int `json:"pid"`
	// State is the kernel's letter for it, such as S, or T for stopped.
	State string `json:"state"`

	id ID
}

func (s Stepd) stopped() bool { return s.State == "T" || s.State == "t" }

func findStepds(ctx context.Context) (stepds []Stepd) {
	for _, p := range stepd.List(ctx) {
		stepds = append(stepds, Stepd{PID: p.PID, State: p.State, id: ID{p.Job, stepName(p.Step)}})
	}
	return stepds
}

// seesAllProcesses is false if /proc is mounted with hidepid, which hides every slurmstepd.
func seesAllProcesses() bool { return proc.Comm(1) != "" }
