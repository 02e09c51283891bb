//go:build guest

package suite

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// printVariables prints those that name GPUs on one line, shortened, and then a full stop.
const printVariables = `echo $(env | grep -E '_VISIBLE_DEVICES|^CUDA_' | sed 's/_VISIBLE_DEVICES//; s/-0000.*//' | sort).`

// withNVIDIACards makes three stand-ins look like NVIDIA's cards, which lie on the
// bus in the order 2, 0, 1. Card 1 has no UUID yet.
func withNVIDIACards(t *testing.T, yaml string) {
	t.Helper()
	mustSh(t, "mount -t tmpfs driver /proc/driver")
	t.Cleanup(func() { mustSh(t, "umount /proc/driver; rm /dev/nvidia[0-2]") })
	for bus, minor := range []int{2, 0, 1} {
		dir, uuid := fmt.Sprintf("/proc/driver/nvidia/gpus/0000:0%d:00.0", bus), fmt.Sprintf("GPU-aaaaaaa%d-0000-0000-0000-000000000000", minor)
		if minor == 1 {
			uuid = "GPU-????????-????-????-????-????????????"
		}
		must(t, os.MkdirAll(dir, 0o755))
		must(t, os.WriteFile(dir+"/information", fmt.Appendf(nil, "Model: \t\t Made Up\nGPU UUID: \t %s\nDevice Minor: \t %d\n", uuid, minor), 0o444))
		must(t, os.Symlink(fmt.Sprint("gpu", minor), fmt.Sprint("/dev/nvidia", minor)))
	}
	withGPUs(t, yaml)
}

func TestDetectedCardsLeaveNoStaleVariable(t *testing.T) {
	withService(t)
	withNVIDIACards(t, "gres: [{name: gpu, detect: true}]")
	const stale = "export CUDA_VISIBLE_DEVICES=7 ROCR_VISIBLE_DEVICES=7 HIP_VISIBLE_DEVICES=7; "
	must(t, os.WriteFile("print", []byte(printVariables), 0o644))
	newJob(t, "--id", "train", "--gres", "gpu:made_up:2")
	equal(t, "the first two on the bus", seenBy(t, "--job", "train"), "02345 0,1")
	equal(t, "attached, and nested without a GPU", mustSh(t, stale+"stepmgr run --gres gpu sh -c 'sh print; stepmgr run --gres none sh print'"), "CUDA=0.\n.")
	mustSh(t, stale+"stepmgr run --detach -o without sh print; stepmgr run --job train --gres gpu@1 --detach -o with sh -c 'sh print; exec sleep 600'")
	equal(t, "detached", []string{awaitFile(t, "without"), awaitFile(t, "with")}, []string{".", "CUDA=0."})

	equal(t, "a value that hides all cards", mustSh(t, "CUDA_VISIBLE_DEVICES=-1 stepmgr run sh print 2>&1"), "CUDA=-1.")
	contains(t, mustSh(t, "CUDA_VISIBLE_DEVICES=7 stepmgr run true 2>&1"), `"CUDA_VISIBLE_DEVICES=7" is not passed on`, "--gres")
	mustSh(t, `busctl call org.stepmgr1 /org/stepmgr1 org.stepmgr1.Manager StartStep 'sasa{sv}' '' 2 sh $PWD/print \
		2 Environment as 1 HIP_VISIBLE_DEVICES=1 StandardOutput s $PWD/chosen`)
	equal(t, "a value in the request", awaitFile(t, "chosen"), "HIP=1.")

	equal(t, "the record", status(t, "train.1").GPUEnvironment, []string{"CUDA_VISIBLE_DEVICES=0"})
	contains(t, strings.Join(strings.Fields(ok(t, "list", "--job", "train")), " "), "GPU COMMAND", " 0,1 - train.1 ", " 1 sh -c")
	contains(t, ok(t, "node"), "/dev/nvidia0 (gpu@1, GPU-aaaaaaa0-")

	configure(t, "")
	equal(t, "without a pool", mustSh(t, "CUDA_VISIBLE_DEVICES=7 stepmgr run sh print"), "CUDA=7.")
}

func TestACardOutsideThePoolIsNotNamed(t *testing.T) {
	withService(t)
	withNVIDIACards(t, "gres: [{name: gpu, type: 16g, files: '/dev/nvidia[0-1]'}]")
	equal(t, "by UUID", ok(t, "run", "--gres", "gpu:16g", "sh", "-c", printVariables), "CUDA=GPU-aaaaaaa0.")
	equal(t, "by counting", ok(t, "run", "--gres", "gpu@1", "sh", "-c", printVariables), "CUDA=1 CUDA_DEVICE_ORDER=PCI_BUS_ID.")

	// The plugin for Slurm asks as the job's owner, with the variables that Slurm has set.
	newJob(t, "--id", "slurm-7", "--owner", "alice", "--gres", "gpu@0")
	_, err := system.Enclose(t.Context(), api.Enclosure{Job: api.Target{ID: "slurm-7"}, Name: "0", PIDs: []int{forkIdle(t)}, Supervisor: os.Getpid()})
	must(t, err)
	orders := spawn(alice.command("env", "CUDA_VISIBLE_DEVICES=0", "ROCR_VISIBLE_DEVICES=0", binary, "spank", "environment", "7.0", "--can-unset")).wait().expect(t, 0)
	equal(t, "the plugin's orders", orders.out(), "setenv CUDA_VISIBLE_DEVICES=GPU-aaaaaaa0-0000-0000-0000-000000000000\nunsetenv ROCR_VISIBLE_DEVICES")
}
