//go:build guest

package suite

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/migrate/plan"
)

func TestCorePlanFitsTheNode(t *testing.T) {
	begin(t, looseBinary)
	if mode == "unified" {
		equal(t, "plan", ok(t, "migrate", "plan"), "This node is unified: there is nothing to do.")
		return
	}

	const foreign = "/sys/fs/cgroup/pids/homemade"
	must(t, os.Mkdir(foreign, 0o755))
	tenant := spawn(exec.Command("sleep", "600"))
	t.Cleanup(func() {
		must(t, tenant.Process.Kill())
		tenant.wait()
		eventually(t, func() error { return os.Remove(foreign) })
	})
	must(t, os.WriteFile(foreign+"/cgroup.procs", []byte(strconv.Itoa(tenant.Process.Pid)), 0))

	p := decode[plan.Plan](t, ok(t, "migrate", "plan", "--json"))
	equal(t, "mode", string(p.Mode), mode)
	steps := []string{"kernel-version", "systemd-version", "v1-users", "kernel-args", "drain", "reboot", "verify"}
	remove := []string{"systemd.unified_cgroup_hierarchy=0"}
	if mode == "legacy" {
		remove = append(remove, "systemd.legacy_systemd_cgroup_controller=1")
	}
	if os.Getenv("STEPMGR_TEST_GUEST") == "bullseye-comount" {
		steps, remove = slices.Insert(steps, 3, "init-wrapper"), append(remove, "init=/usr/local/sbin/comount-init")
	}
	var codes []string
	for _, step := range p.Steps {
		codes = append(codes, step.Code)
	}
	equal(t, "steps", codes, steps)
	equal(t, "arguments", *p.KernelArgs, plan.KernelArgs{Add: []string{"systemd.unified_cgroup_hierarchy=1"}, Remove: remove})

	text := alice.stepmgr("migrate", "plan").expect(t, 0).out()
	if want := fmt.Sprintf("/homemade in pids holds 1 process, such as sleep (%d).", tenant.Process.Pid); !strings.Contains(text, want) || strings.Count(text, "will do") != 2 {
		t.Fatalf("want %q and two versions that will do in:\n%s", want, text)
	}
}
