//go:build guest

package suite

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

const (
	standIns = 6
	gpuPool  = "gres:\n  - {name: gpu, type: big, files: '/dev/gpu[0-1]'}\n  - {name: gpu, type: small, files: '/dev/gpu[2-3]'}\n"
	// tryGPUs prints which of the stand-ins open. /dev/gpu5 is in no pool.
	tryGPUs = `for n in 0 1 2 3 4 5; do if true 2>/dev/null <>/dev/gpu$n; then printf $n; fi; done`
)

// withGPUs makes spare consoles stand in for GPUs, and configures the manager.
func withGPUs(t *testing.T, yaml string) {
	t.Helper()
	for n := range standIns {
		path := fmt.Sprint("/dev/gpu", n)
		must(t, unix.Mknod(path, unix.S_IFCHR, int(unix.Mkdev(4, uint32(20+n)))))
		must(t, os.Chmod(path, 0o666))
		t.Cleanup(func() { must(t, os.Remove(path)) })
	}
	configure(t, yaml)
}

// seenBy runs a step, and returns which GPUs it can open and what it is told.
func seenBy(t *testing.T, flags ...string) string {
	t.Helper()
	return ok(t, append(append([]string{"run"}, flags...), "sh", "-c", tryGPUs+`; echo " $CUDA_VISIBLE_DEVICES $ROCR_VISIBLE_DEVICES"`)...)
}

func TestCoreJobGetsItsOwnDevicesAndNoOthers(t *testing.T) {
	withService(t)
	withGPUs(t, gpuPool+"  - {name: licence, count: 2}\n")
	job := newJob(t, "--id", "train", "--gres", "gpu:small:2", "--gres", "licence")
	equal(t, "a job that asks for none", seenBy(t), "45")
	equal(t, "another job", seenBy(t, "--gres", "gpu"), "045 0 0")
	equal(t, "a step that does not ask", seenBy(t, "--job", job), "2345 0,1 0,1")
	first := status(t, ok(t, "run", "--job", job, "--gres", "gpu", "--detach", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES >told; exec sleep 600"))
	equal(t, "its record", first.Gres, []api.Resource{{Name: "gpu", Type: "small", Index: 2, Count: 1, Devices: []api.Device{{Path: "/dev/gpu2", Kind: "c", Major: 4, Minor: 22}}}})
	equal(t, "a detached step", awaitFile(t, "told"), "0")
	equal(t, "its sibling", seenBy(t, "--job", job, "--gres", "gpu:1"), "345 0 0")

	stepmgr("run", "--job", job, "--gres", "gpu:2", "touch", "ran").expect(t, 125, "the job has 1 of 2 free; held by "+first.ID)
	stepmgr("run", "--job", job, "--gres", "gpu:big", "touch", "ran").expect(t, 125, "the job has only gpu:small, licence")
	stepmgr("run", "--gres", "gpu:3", "touch", "ran").expect(t, 125, "the node has 2 of 4 free; held by train")
	stepmgr("run", "--gres", "licence:3", "touch", "ran").expect(t, 125, "more than the node can give")
	stepmgr("update", job, "--gres", "gpu:1").expect(t, 125, "cannot be updated")
	equal(t, "ran", exists("ran"), false)
}

func TestSlowPoolsOfSharedAndMissingFiles(t *testing.T) {
	withService(t)
	withGPUs(t, `gres:
  - {name: gpu, multiple_files: [/dev/gpu0, /dev/gpu1]}
  - {name: gpu, multiple_files: [/dev/gpu0, /dev/gpu2]}
  - {name: fpga, files: [/dev/gpu3, /dev/late]}
`)
	first := newJob(t, "--gres", "gpu")
	equal(t, "one instance", seenBy(t, "--job", first), "0145 0 0")
	equal(t, "the other, of the same parent", seenBy(t, "--gres", "gpu"), "0245 0 0")
	stepmgr("run", "--gres", "fpga", "true").expect(t, 125, "/dev/late: no such file")
	stepmgr("run", "--report", "report", "true").expect(t, 0, "warning", "/dev/late")
	equal(t, "unenforced", report(t, "report").Unenforced, []string{"missing-devices"})
	contains(t, ok(t, "node"), "/dev/gpu0,/dev/gpu1", "/dev/late: no such file")

	must(t, os.Symlink("gpu4", "/dev/late"))
	defer os.Remove("/dev/late") //nolint:errcheck // The guest is thrown away.
	equal(t, "once it is there", seenBy(t, "--gres", "fpga:2"), "345")
	must(t, os.WriteFile("bad.yaml", []byte("gres: [{name: gpu, files: /etc/passwd}]"), 0o644))
	stepmgr("daemon", "--check", "--config", "bad.yaml").expect(t, 125, "/etc/passwd is not a device")
}

// filters counts the device filters on a cgroup and those above it.
func filters(t *testing.T, cgroup string) int {
	t.Helper()
	dir, err := os.Open("/sys/fs/cgroup" + cgroup)
	must(t, err)
	defer dir.Close()
	found, err := link.QueryPrograms(link.QueryOptions{Target: int(dir.Fd()), Attach: ebpf.AttachCGroupDevice, QueryFlags: unix.BPF_F_QUERY_EFFECTIVE})
	must(t, err)
	return len(found.Programs)
}

// keepOpening tries the stand-ins until the file stop exists, and prints each new outcome.
func keepOpening(stop string) error {
	for last := ""; !exists(stop); {
		opened := ""
		for n := range standIns {
			// A console's own errors come after the cgroup has had its say.
			if fd, err := unix.Open(fmt.Sprint("/dev/gpu", n), unix.O_RDWR|unix.O_NOCTTY, 0); !errors.Is(err, unix.EPERM) {
				opened += fmt.Sprint(n)
				unix.Close(fd)
			}
		}
		if opened != last {
			fmt.Println(opened)
		}
		last = opened
	}
	return nil
}

func TestSlowDevicesHoldAcrossReloadsRestartsAndUpdates(t *testing.T) {
	withService(t)
	withGPUs(t, gpuPool)
	newJob(t, "--gres", "gpu")
	job := newJob(t, "--gres", "gpu", "--mem", "128M")
	// The quota leaves the emulator time for the rest; the loop itself never pauses.
	step := status(t, ok(t, append([]string{"run", "--job", job, "--cpu-quota", "10", "--detach", "-o", "opened", "--"}, workload(t, "open", "stop")...)...))
	awaitFile(t, "opened")

	for _, upset := range []string{"daemon-reload", "daemon-reexec", "restart stepmgr", "kill -s KILL stepmgr"} {
		mustSh(t, "systemctl "+upset)
		for i := range uint64(25) {
			_, err := system.Update(t.Context(), api.Target{ID: job}, megabytes(100+i), false)
			must(t, err)
		}
		equal(t, "a new step after "+upset, seenBy(t, "--job", job), "145 0 0")
	}
	if mode == "unified" {
		equal(t, "filters", filters(t, step.Cgroup), 1)
	}
	mustSh(t, "touch stop")
	equal(t, "state", finalRecord(t, step.ID).State, api.Completed)
	equal(t, "all that it ever saw", awaitFile(t, "opened"), "145")
}

func TestSlowRacingRequestsShareNothing(t *testing.T) {
	withService(t)
	withGPUs(t, gpuPool)
	// race sends 50 requests at once, and returns what the winners were given.
	race := func(job string, limits func(i int) api.Limits) (given map[string]string) {
		given = map[string]string{}
		var mu sync.Mutex
		inParallel(t, 50, 50, func(i int) error {
			result, err := system.Start(t.Context(), scriptSpec(job, limits(i), "exec sleep 600"))
			if api.CodeOf(err) == api.Taken {
				return nil
			} else if err != nil {
				return err
			}
			var things []string
			if limits(i).CPUs != nil {
				things = append(things, "cpu"+*result.Record.Limits.CPUSet)
			}
			if limits(i).Gres != nil {
				things = append(things, result.Record.Gres[0].Devices[0].Path)
			}
			mu.Lock()
			defer mu.Unlock()
			for _, thing := range things {
				if other, taken := given[thing]; taken {
					return fmt.Errorf("%s and %s both have %s", other, result.Record.ID, thing)
				}
				given[thing] = result.Record.ID
			}
			return nil
		})
		return given
	}
	mixed := func(i int) api.Limits {
		one, gpu := new(uint64(1)), new("gpu")
		return []api.Limits{{CPUs: one}, {Gres: gpu}, {CPUs: one, Gres: gpu}}[i%3]
	}
	equal(t, "given to jobs", len(race("", mixed)), 2+4)
	before := ok(t, "node")
	t.Logf("$ stepmgr node\n%s", before)
	must(t, killManager(1))
	equal(t, "given after a crash", len(race("", mixed)), 0)
	equal(t, "the node after a crash", ok(t, "node"), before)
	ok(t, "cancel", "--user", "root", "--grace", "0")

	equal(t, "given to steps", len(race(newJob(t, "--cpus", "2", "--gres", "gpu:3"), mixed)), 2+3)
}

func TestCoreStuckStepKeepsWhatItHolds(t *testing.T) {
	withService(t)
	withGPUs(t, gpuPool)
	mustSh(t, "truncate -s 8M disk && mke2fs -q -t ext4 disk && mkdir ice && mount -o loop disk ice && fsfreeze -f ice")
	t.Cleanup(func() { sh(t, "fsfreeze -u ice; umount ice") })
	ok(t, "run", "--id", "held", "--cpus", "2", "--gres", "gpu:4", "--stuck-after", "500ms", "--detach", "touch", "ice/new")
	whySays(t, "held", "is blocked in")
	stepmgr("cancel", "--grace", "0", "held").expect(t, 125, "stuck")
	mustSh(t, "systemctl restart stepmgr")
	for _, flag := range []string{"--cpus=1", "--cpuset=0", "--gres=gpu"} {
		stepmgr("run", flag, "true").expect(t, 125, "held by held")
	}
	mustSh(t, "fsfreeze -u ice")
	awaitState(t, "held", api.Cancelled)
	equal(t, "afterwards", seenBy(t, "--cpus", "2", "--gres", "gpu:big"), "045 0 0")
}

func TestSlowOwnManagerRefusesWhatItCannotEnforce(t *testing.T) {
	onDemand(t)
	withGPUs(t, gpuPool)
	contains(t, alice.login(t, "stepmgr run --gres gpu touch ran").expect(t, 125).stderr, "your own manager has none at all")
	t.Cleanup(func() { mustSh(t, "rm -r /home/alice/.config/stepmgr") })
	mustSh(t, "install -D -o alice "+configFile+" /home/alice/.config/stepmgr/stepmgr.yaml")
	r := alice.login(t, `systemctl --user stop stepmgr-ondemand 2>/dev/null
		for flag in --gres=gpu --cpus=1 --io-max=/dev/vda:rbps=1M; do stepmgr run $flag touch ran 2>&1; echo "status $?"; done
		stepmgr run --best-effort --gres gpu:small --report report sh -c 'echo $CUDA_VISIBLE_DEVICES >told'`).expect(t, 0, "running without it")
	contains(t, r.stdout, "--gres cannot be enforced", "--cpus cannot be enforced", "--io-max cannot be enforced", "ask an administrator")
	equal(t, "refusals", []any{strings.Count(r.stdout, "status 125"), exists("ran")}, []any{3, false})
	equal(t, "with --best-effort", []any{report(t, "report").Unenforced, awaitFile(t, "told")}, []any{[]string{"gres"}, "2"})
}
