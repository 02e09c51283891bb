package legacy

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/cgroup"
)

// allowAll is the whole content of devices.list in a group that has a deny-list.
const allowAll = "a *:* rwm"

// CanDeny reports whether the group is in a devices hierarchy.
func (g *Group) CanDeny() bool { return g.has("devices", "devices.deny") }

// Deny implements cgroup.Controller.
func (g *Group) Deny(rules []cgroup.DeviceRule) error {
	devices, ok := g.member("devices")
	if !ok {
		return fmt.Errorf("the devices controller is %w", cgroup.ErrUnsupported)
	}
	for _, rule := range rules {
		if err := devices.Dir.Write("devices.deny", rule.String()); err != nil {
			return err
		}
	}
	list, err := devices.Dir.Read("devices.list")
	if err != nil || list == allowAll {
		return err
	}
	// Under an allow-list, as in a container, the kernel accepts a denial that
	// falls within a wildcard, and ignores it.
	for entry := range strings.SplitSeq(list, "\n") {
		for _, rule := range rules {
			if covers(entry, rule) {
				return fmt.Errorf("denying %q is %w below a cgroup that allows %q", rule, cgroup.ErrUnsupported, entry)
			}
		}
	}
	return nil
}

// covers reports whether an entry of devices.list allows an access that the rule denies. It
// ignores mknod, which containers allow for every device and which does not open one.
func covers(entry string, rule cgroup.DeviceRule) bool {
	fields := strings.Fields(strings.Replace(entry, ":", " ", 1))
	matches := func(field string, number uint32) bool {
		return field == "*" || field == strconv.FormatUint(uint64(number), 10)
	}
	return len(fields) == 4 && (fields[0] == "a" || fields[0] == string(rule.Kind())) &&
		matches(fields[1], rule.Major()) && matches(fields[2], rule.Minor()) &&
		strings.ContainsAny(fields[3], (rule.Access()&^cgroup.DeviceMknod).String())
}
