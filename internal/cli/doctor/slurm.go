package doctor

import (
	"context"

	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/slurm/inspect"
)

func checkSlurm(ctx context.Context, s subject) (o outcome) {
	steps, err := inspect.Inspect(ctx, s.layout, inspect.ID{})
	if err != nil {
		return failure(err)
	}
	codes := map[inspect.Fault]Code{
		inspect.StepdStopped:  SlurmStepdStopped,
		inspect.StepdOutlived: SlurmStepdOutlived,
		inspect.StepdMissing:  SlurmStepdMissing,
		inspect.Unkillable:    SlurmUnkillable,
		inspect.Leaked:        SlurmLeaked,
	}
	for _, step := range steps {
		for _, fault := range step.Faults {
			meaning, command := step.Explain(fault)
			o.add(codes[fault], step.Subject()+": "+meaning, command)
		}
		if kills := step.OOMKills(); kills != "" {
			o.add(SlurmOOM, step.Subject()+": "+kills, shell("stepmgr", "why", "--slurm", step.String()))
		}
	}
	o.summary = quantity.FormatCount(len(steps), "step") + " of Slurm"
	return o
}
