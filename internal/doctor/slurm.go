package doctor

import (
	"context"

	"github.com/stepmgr/stepmgr/internal/quantity"
	"github.com/stepmgr/stepmgr/internal/slurm"
)

func checkSlurm(ctx context.Context, s subject) (o outcome) {
	steps, err := slurm.Inspect(ctx, s.layout, slurm.ID{})
	if err != nil {
		return failure(err)
	}
	codes := map[slurm.Fault]Code{
		slurm.StepdStopped:  SlurmStepdStopped,
		slurm.StepdOutlived: SlurmStepdOutlived,
		slurm.StepdMissing:  SlurmStepdMissing,
		slurm.Unkillable:    SlurmUnkillable,
		slurm.Leaked:        SlurmLeaked,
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
