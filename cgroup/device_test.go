package cgroup

import (
	"strings"
	"testing"
)

func TestDeviceRulesAreWellFormed(t *testing.T) {
	if rule, err := StatDevice("/dev/null", DeviceRead|DeviceMknod); err != nil || rule.String() != "c 1:3 rm" {
		t.Errorf("have %v, %v", rule, err)
	}
	if got := (DeviceRule{}).String(); got != "c 0:0 rwm" {
		t.Errorf("the zero value is %q", got)
	}
	for path, access := range map[string]DeviceAccess{"/dev/absent": DeviceAll, "/dev": DeviceAll, "/dev/null": 0, "/dev/zero": 8} {
		if _, err := StatDevice(path, access); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s with %d: %v", path, access, err)
		}
	}
}
