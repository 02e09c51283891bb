//go:build integration

package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/migrate/plan"
	"github.com/stepmgr/stepmgr/test/integration/vm"
)

func readPlan(t *testing.T, m *vm.Machine) (p plan.Plan) {
	t.Helper()
	if err := json.Unmarshal([]byte(mustRun(t, m, "stepmgr migrate plan --json")), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestSlowFollowingThePlanReachesUnified(t *testing.T) {
	t.Parallel()
	m := startGuest(t, vm.BookwormLegacy)
	mustRun(t, m, `set -e
		rm /usr/local/bin/stepmgr
		dpkg -i /opt/stepmgr-test/stepmgr_*_amd64.deb
		systemctl start stepmgr
		echo 'cgroup /dev/cpuset cgroup cpuset,X-mount.mkdir 0 0' >>/etc/fstab
		mount /dev/cpuset
		stepmgr run --id good --mem 64M -- true
		stepmgr run --id bad -- false || true
		stepmgr run --id greedy --mem 32M -- dd if=/dev/zero of=/dev/null bs=100M count=1 || true`)
	const readHistory = "stepmgr history --json"
	history := mustRun(t, m, readHistory)
	for _, state := range []string{`"completed"`, `"failed"`, `"out-of-memory"`} {
		if !strings.Contains(history, state) {
			t.Fatalf("no step is %s in %s", state, history)
		}
	}
	t.Log(mustRun(t, m, "stepmgr migrate plan"))

	p := readPlan(t, m)
	for _, step := range p.Steps {
		switch step.Code {
		case "kernel-args":
			// The hypervisor is this guest's boot loader.
			kept := slices.DeleteFunc(strings.Fields(m.Guest.KernelArgs), func(arg string) bool { return slices.Contains(p.KernelArgs.Remove, arg) })
			m.Guest.KernelArgs = strings.Join(append(kept, p.KernelArgs.Add...), " ")
		case "reboot":
			if err := m.Reboot(t.Context()); err != nil {
				t.Fatal(err)
			}
		default:
			for _, command := range step.Commands {
				mustRun(t, m, command)
			}
		}
	}

	var verdict struct{ Mode string }
	if out := mustRun(t, m, "stepmgr doctor --json"); json.Unmarshal([]byte(out), &verdict) != nil || verdict.Mode != "unified" {
		t.Errorf("doctor says %s", out)
	}
	if after := readPlan(t, m); len(after.Steps) > 0 {
		t.Errorf("there is more to do: %+v", after)
	}
	// doctor's test jobs may have joined the history.
	var before, after []json.RawMessage
	if err := json.Unmarshal([]byte(history), &before); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(mustRun(t, m, readHistory)), &after); err != nil {
		t.Fatal(err)
	}
	for _, record := range before {
		if !slices.ContainsFunc(after, func(kept json.RawMessage) bool { return string(kept) == string(record) }) {
			t.Errorf("the history has lost or changed %s", record)
		}
	}
}
