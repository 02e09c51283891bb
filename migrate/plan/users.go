package plan

import (
	"fmt"
	"path"
	"strings"
)

// users returns the steps for the software that depends on cgroup v1.
func (f facts) users() []Step {
	return []Step{f.foreignCgroups(), f.slurmOnV1(), f.oldDocker(), f.libcgroup()}
}

func (f facts) foreignCgroups() Step {
	s := Step{Code: "v1-users", Title: "Move what else uses cgroup v1"}
	for _, tree := range f.foreign {
		use := "no process"
		if tree.processes == 1 {
			use = "1 process"
		} else if tree.processes > 1 {
			use = fmt.Sprintf("%d processes", tree.processes)
		}
		if len(tree.sample) > 0 {
			use += ", such as " + strings.Join(tree.sample, ", ")
		}
		s.say(fmt.Sprintf("/%s in %s holds %s.", tree.name, strings.Join(tree.hierarchies, " and "), use))
	}
	if len(f.foreign) > 0 {
		s.ask("systemd did not make these cgroups. Make sure that whatever did can use v2.")
	}
	return s
}

func (f facts) slurmOnV1() Step {
	s := Step{Code: "slurm", Title: "Prepare Slurm"}
	if f.slurm != "" && !atLeast(f.slurm, 22, 5) {
		s.ask(f.slurm + " has no cgroup v2 plugin. Upgrade to 22.05 or later first.")
	}
	pinned := func(file string) bool { return strings.EqualFold(f.setting(file, "CgroupPlugin"), "cgroup/v1") }
	// Any file there may be included by cgroup.conf.
	for _, file := range f.find("/etc/slurm/*.conf", "/etc/slurm-llnl/*.conf", "/usr/local/etc/cgroup.conf", "/opt/slurm/etc/*.conf") {
		if pinned(file) {
			s.say(file + " has CgroupPlugin=cgroup/v1. With autodetect, one file serves nodes of both kinds.")
			s.run(edit(file, `/^\s*CgroupPlugin\s*=/I s%cgroup/v1%autodetect%I`))
		}
	}
	if cached := f.first("/run/slurm/conf/cgroup.conf", "/var/spool/slurm*/conf-cache/cgroup.conf"); cached != "" && pinned(cached) {
		s.ask("The cgroup.conf that slurmctld hands out has CgroupPlugin=cgroup/v1. Set it to autodetect on the controller.")
	}
	return s
}

func (f facts) oldDocker() Step {
	s := Step{Code: "docker", Title: "Upgrade Docker"}
	if f.docker != "" && !atLeast(f.docker, 20, 10) {
		s.ask(f.docker + " does not start on cgroup v2. Upgrade to 20.10 or later first.")
	}
	return s
}

func (f facts) libcgroup() Step {
	s := Step{Code: "libcgroup", Title: "Retire libcgroup's configuration"}
	for _, file := range f.find("/etc/cgconfig.conf", "/etc/cgconfig.d/*", "/etc/cgrules.conf", "/etc/cgrules.d/*") {
		if lines := f.lines(file); len(lines) > 0 {
			what := "defines v1 groups or rules"
			if strings.Contains(" "+strings.ReplaceAll(strings.Join(lines, " "), " {", "{"), " mount{") {
				what = "mounts v1 hierarchies"
			}
			s.ask(fmt.Sprintf("%s %s. Express the limits that you still need as systemd slices.", file, what))
		}
	}
	for _, unit := range f.find("/etc/systemd/system/*.wants/cgconfig.service", "/etc/systemd/system/*.wants/cgred.service") {
		s.run("systemctl disable " + path.Base(unit))
	}
	return s
}
