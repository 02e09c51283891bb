package doctor

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/paths"
	"github.com/stepmgr/stepmgr/internal/config"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/node/hardware"
	"github.com/stepmgr/stepmgr/migrate/slurmconf"
)

// A slurmSite says where Slurm's configuration is, and what this node is called in it.
type slurmSite struct {
	// slurmConfs are the files that slurmd may be using.
	slurmConfs []string
	// node is empty if it must be found from the host's name.
	node, host string
}

func checkSlurmGPUs(context.Context, subject) outcome {
	p := paths.Own()
	if !p.System {
		return outcome{summary: "not checked, since Slurm's jobs are in the system's manager"}
	}
	// A configless slurmd links its cache to /run/slurm/conf.
	site := slurmSite{slurmConfs: []string{"/run/slurm/conf/slurm.conf", "/etc/slurm/slurm.conf"}, node: os.Getenv("SLURMD_NODENAME")}
	if named := os.Getenv("SLURM_CONF"); named != "" {
		site.slurmConfs = []string{named}
	}
	host, _ := os.Hostname()
	site.host, _, _ = strings.Cut(host, ".")
	return site.judge(p.Config, &hardware.GPUs{Root: os.DirFS("/")})
}

// judge compares Slurm's GPUs with the pool. It reports no finding when it is unsure,
// because a false error would drain a healthy node. For the same reason, if there are two
// copies of slurm.conf, the pool needs to agree with only one of them, since the other may
// be stale.
func (site slurmSite) judge(configPath string, gpus *hardware.GPUs) outcome {
	var disagreement outcome
	summary := "Slurm does not load stepmgr's plugin"
	for _, path := range site.slurmConfs {
		if stack, err := slurmconf.PlugStack(path); err != nil || !loadsPlugin(stack, map[string]bool{}) {
			continue
		}
		settings, err := config.Load(configPath, false)
		if err != nil {
			return outcome{summary: "not checked, since the configuration is bad"}
		}
		slurm, err := slurmconf.ReadGPUs(path, site.node, site.host)
		if err != nil {
			summary = "not checked: " + err.Error()
			continue
		}
		c := gpuComparison{slurm: slurm, slurmConf: path, source: cmp.Or(settings.Origins["gres"], configPath), cards: gpus.Cards(), identify: deviceNumber}
		c.pool = gres.Survey(settings.Gres, cgroup.StatDevice, c.cards...)
		switch o, known := c.judge(); {
		case !known:
			summary = o.summary
		case len(o.findings) == 0:
			return o
		case len(disagreement.findings) == 0:
			disagreement = o
		}
	}
	if len(disagreement.findings) > 0 {
		return disagreement
	}
	return outcome{summary: summary}
}

func deviceNumber(path string) (number string, found bool) {
	rule, err := cgroup.StatDevice(path, cgroup.DeviceAll)
	return rule.String(), err == nil
}
