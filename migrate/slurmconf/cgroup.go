package slurmconf

import (
	"fmt"
	"strings"
)

// A cgroupConf holds the validated settings of a cgroup.conf.
type cgroupConf struct {
	path string
	// settings are in the order written, followed by the defaults that apply.
	settings []setting
	// last maps each key to the index of its last setting, which is the one that takes effect.
	last map[string]int
}

func (c *cgroupConf) parse(lines []line) error {
	c.last = map[string]int{}
	for _, l := range lines {
		settings, err := l.settingsOf(Cgroup)
		if err != nil {
			return err
		}
		for _, s := range settings {
			if check := cgroupKeys[s.name()].check; check != nil {
				if err := check(s.value); err != nil {
					return s.refuse(err)
				}
			}
			c.set(s)
		}
	}
	for _, s := range slurmDefaults {
		if _, given := c.last[s.name()]; !given {
			s.File = c.path
			c.set(s)
		}
	}
	return nil
}

func (c *cgroupConf) set(s setting) {
	c.last[s.name()] = len(c.settings)
	c.settings = append(c.settings, s)
}

func (c *cgroupConf) get(name string) setting {
	if i, given := c.last[name]; given {
		return c.settings[i]
	}
	return setting{}
}

func (c *cgroupConf) disabled() bool { return strings.EqualFold(c.get(keyPlugin).value, "disabled") }

// constrains says whether Slurm acts on a Constrain key.
func (c *cgroupConf) constrains(name string) bool {
	on, _ := parseBoolean(c.get(name).value)
	return on && !c.disabled()
}

func (c *cgroupConf) percent(name string) float32 {
	percent, _ := parsePercent(c.get(name).value)
	return percent
}

func (c *cgroupConf) report(r *Result) {
	for i, s := range c.settings {
		j := cgroupKeys[s.name()].judge(c)
		if c.last[s.name()] != i {
			j = overriddenBy(c.get(s.name()))
		}
		if isDefault := s.Line == 0; !isDefault || j.verdict != WithoutEffect {
			r.find(s, j)
		}
	}
}

func overriddenBy(later setting) judgement {
	return judgement{WithoutEffect, fmt.Sprintf("The later %s at %s overrides it.", later.key, later.Position)}
}

func (c *cgroupConf) judgePlugin() judgement {
	if c.disabled() {
		return judgement{Different, "Slurm then constrains nothing, so every Constrain key counts as no. stepmgr always uses cgroups."}
	}
	return judgement{WithoutEffect, "stepmgr detects the node's cgroup version."}
}

func (c *cgroupConf) judgeCores() judgement {
	if c.constrains(keyConstrainCores) {
		return judgement{CarriedOver, "It needs no setting: stepmgr confines a job to the CPUs given by --cpus or --cpuset."}
	}
	return judgement{Different, "Slurm confines no job to its CPUs. stepmgr confines every job that gives --cpus or --cpuset."}
}

func (c *cgroupConf) judgeDevices() judgement {
	if c.constrains(keyConstrainDevices) {
		return judgement{CarriedOver, "It needs no setting: stepmgr denies a job the devices under gres that it was not given."}
	}
	return judgement{Different, "Slurm lets a job open any device. stepmgr always denies it the devices under gres that it was not given."}
}
