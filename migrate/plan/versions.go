package plan

import (
	"slices"
	"strconv"
	"strings"
)

// atLeast reports whether the version in a text is at least want. It takes the text's
// first numbers as the version.
func atLeast(text string, want ...int) bool {
	var have []int
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r < '0' || r > '9' }) {
		n, _ := strconv.Atoi(field)
		have = append(have, n)
	}
	return slices.Compare(have, want) >= 0
}

// backported reports whether this is RHEL 8.1 or a later 8, which has the v2
// freezer and cpuset in spite of its version numbers.
func (f facts) backported() bool {
	return strings.Contains(f.release(), ".el8") && atLeast(f.release(), 4, 18, 0, 147)
}

func (f facts) kernelVersion() Step {
	s := Step{Code: "kernel-version", Title: "Check the kernel"}
	switch linux := "Linux " + f.release(); {
	case !strings.Contains(f.read("/proc/filesystems"), "cgroup2"):
		s.ask(linux + " has no cgroup v2. Upgrade to 5.2 or later first, and make a new plan.")
	case !atLeast(f.release(), 5, 2) && !f.backported():
		s.ask(linux + " cannot freeze a v2 cgroup, unless its vendor added that. Upgrade to 5.2 or later first.")
	case !atLeast(f.release(), 5, 14):
		s.say(linux + " will do. From 5.14 on, the kernel also kills a whole cgroup at once.")
	default:
		s.say(linux + " will do.")
	}
	if f.kernelHas("CONFIG_RT_GROUP_SCHED") {
		s.say("It has CONFIG_RT_GROUP_SCHED: v2's cpu controller cannot be enabled while a realtime task runs outside the root cgroup.")
	}
	return s
}

func (f facts) systemdVersion() Step {
	s := Step{Code: "systemd-version", Title: "Check systemd"}
	switch {
	case !f.systemdBooted():
		s.ask("This node does not run systemd. Have its init mount cgroup2 on /sys/fs/cgroup, and no v1 hierarchy.")
	case f.systemd == "":
		s.ask("\"systemctl --version\" did not answer. Make sure that systemd is 244 or later.")
	case !atLeast(f.systemd, 244) && !f.backported():
		s.ask(f.systemd + " cannot delegate v2's cpuset controller. Upgrade to 244 or later first.")
	case !atLeast(f.systemd, 244):
		s.say(f.systemd + " is older than 244, and delegates v2's cpuset controller only with its vendor's updates.")
	default:
		s.say(f.systemd + " will do.")
	}
	return s
}
