package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

func (f facts) joinControllers() Step {
	s := Step{Code: "join-controllers", Title: "Remove JoinControllers"}
	for _, dir := range []string{"/etc", "/run", "/usr/local/lib", "/usr/lib"} {
		for _, file := range f.find(dir+"/systemd/system.conf", dir+"/systemd/system.conf.d/*.conf") {
			if value := f.setting(file, "JoinControllers"); value != "" {
				s.say(fmt.Sprintf("%s has JoinControllers=%s. v2 has only one hierarchy.", file, value))
				s.run(edit(file, `s/^\s*JoinControllers\s*=/#&/`))
			}
		}
	}
	if len(s.Details) > 0 && f.hasProgram("dracut") {
		s.say("The initramfs has a copy of systemd's configuration.")
		s.run("dracut --force")
	}
	return s
}

// obstructs reports whether a mount is a v1 hierarchy, or is in the place where systemd will mount v2.
func obstructs(point, fstype string) bool {
	point = path.Clean(point)
	return fstype == "cgroup" || fstype == "cpuset" ||
		strings.HasPrefix(point, "/sys/fs/cgroup/") || (point == "/sys/fs/cgroup" && fstype != "cgroup2")
}

func (f facts) fstab() Step {
	s := Step{Code: "fstab", Title: "Take cgroup v1 out of /etc/fstab"}
	var scripts []string
	for _, line := range f.lines("/etc/fstab") {
		if fields := strings.Fields(line); len(fields) >= 3 && obstructs(fields[1], fields[2]) {
			s.say(strings.Join(fields, " "))
			scripts = append(scripts, fmt.Sprintf(`s%%^\s*[^#[:space:]]+\s+%s\s+%s(\s|$)%%#&%%`, literal(fields[1]), literal(fields[2])))
		}
	}
	if len(scripts) > 0 {
		s.say("Such a mount keeps its controllers from v2, or fails and stops the boot.")
		s.run(edit("/etc/fstab", scripts...))
	}
	return s
}

func (f facts) mountUnits() Step {
	s := Step{Code: "mount-units", Title: "Disable the units that mount cgroup v1"}
	for _, file := range f.find("/etc/systemd/system/*.mount") {
		if point := f.setting(file, "Where"); obstructs(point, f.setting(file, "Type")) {
			s.say(fmt.Sprintf("%s mounts %s.", file, point))
			s.run("systemctl disable " + quote(path.Base(file)))
		}
	}
	return s
}

// strayMounts returns the step for a unified node on which something has mounted v1
// controllers after the boot.
func (f facts) strayMounts() Step {
	s := Step{Code: "stray-controllers", Title: "Stop whatever else mounts cgroup v1"}
	for _, controller := range f.onV1 {
		where := "in another mount namespace, or no longer mounted"
		if h, ok := f.layout.Find(controller); ok {
			where = "mounted on " + h.Mounts[0].Point
		}
		s.ask(fmt.Sprintf("%s is %s.", controller, where))
	}
	s.say("Unmounting frees a controller only if its hierarchy has no cgroups; a reboot always does.")
	return s
}

// wrapper returns the program that init= names, unless that is an ordinary init.
// mountsCgroups is true if the program is a script that mentions cgroups.
func (f facts) wrapper() (program string, mountsCgroups bool) {
	for _, arg := range f.commandLine() {
		if value, ok := strings.CutPrefix(arg, "init="); ok {
			program = value
		}
	}
	if !path.IsAbs(program) {
		return "", false
	}
	if strings.HasPrefix(f.read(program), "#!") {
		return program, slices.ContainsFunc(f.lines(program), func(line string) bool { return strings.Contains(line, "cgroup") })
	}
	if base := path.Base(program); base == "systemd" || base == "init" {
		return "", false
	}
	return program, false
}

func (f facts) initWrapper() Step {
	s := Step{Code: "init-wrapper", Title: "Review the program that runs before init"}
	if program, mountsCgroups := f.wrapper(); mountsCgroups {
		s.ask(fmt.Sprintf("%s sets up cgroups, and systemd keeps the layout that it finds. The next step removes init=; move whatever else the script does into a unit.", program))
	} else if program != "" {
		s.ask(fmt.Sprintf("init= names %s. Make sure that it mounts no v1 hierarchy.", program))
	}
	return s
}
