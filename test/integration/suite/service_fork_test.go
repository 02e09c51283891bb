//go:build guest

package suite

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/spawn/hold"
)

// heldBy returns what a cgroup is charged for, apart from the page cache.
func heldBy(t *testing.T, cgroup string) int {
	t.Helper()
	held, err := strconv.Atoi(mustSh(t, "awk '/^(anon|shmem|kernel_stack|pagetables|slab) / {sum += $2} END {print sum}' "+memoryDir(cgroup)+"/memory.stat"))
	must(t, err)
	return held
}

func TestHeldTasksAreChargedToTheirJob(t *testing.T) {
	requires(t, "memory-pressure") // Only cgroup v2 itemises kernel memory.
	withService(t)
	const tasks, argumentBytes, kernelStackBytes = 100, 1 << 20, 16 << 10
	job := newJob(t, "--mem", "128M")
	mustSh(t, "mkfifo output")
	// Nobody reads the pipe, so the tasks never get as far as exec.
	spec := scriptSpec(job, api.Limits{}, "true")
	spec.Tasks, spec.Stdout = tasks, api.Text("output")
	spec.Command = append(spec.Command, api.Text(strings.Repeat("x", argumentBytes)))
	result, err := system.Start(t.Context(), spec)
	must(t, err)
	held := heldBy(t, strings.TrimSuffix(result.Record.Cgroup, "payload")+"anchor")
	if least := tasks*kernelStackBytes + argumentBytes; held < least {
		t.Errorf("the job pays %d bytes for the tasks, but their kernel stacks and arguments take %d", held, least)
	}
	t.Logf("%d bytes for each task", (held-argumentBytes)/tasks)
}

func TestTasksThatDoNotFitAreRefused(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	job := newJob(t, "--mem", "8M", "--pids", "1000")
	neighbour := startScript(t, job, api.Limits{}, "exec sleep 600")
	stepmgr("run", "--job", job, "--detach", "-n", "900", "touch", "ran").expect(t, 125, "job "+job+" has no memory left", "--mem")
	ok(t, "update", job, "--pids", "3")
	stepmgr("run", "--job", job, "--detach", "-n", "3", "touch", "ran").expect(t, 125, "no room within its --pids 3")
	equal(t, "ran", exists("ran"), false)
	ok(t, "wait", ok(t, "run", "--job", job, "--detach", "-n", "2", "true"))
	now := status(t, neighbour.ID)
	equal(t, "the neighbour", []string{string(now.State), oomVerdict(now)}, []string{"running", "none"})
}

func TestDetachedStatusNeedsNoRoomInTheJob(t *testing.T) {
	requires(t, "memory-pressure") // Only cgroup v2 takes a limit below the usage.
	onDemand(t)
	quietKernel(t)
	job := newJob(t, "--mem", "32M")
	mustSh(t, "mkfifo go")
	step := startScript(t, job, api.Limits{}, "echo >ready; read x <go; exit 0")
	awaitFile(t, "ready")
	// No page at all can be charged to the anchor from now on.
	anchor := memoryDir(strings.TrimSuffix(step.Cgroup, "payload") + "anchor")
	must(t, os.WriteFile(anchor+"/memory.max", []byte("0"), 0))
	parent := procStat(step.Pids[0]).PPID
	mustSh(t, fmt.Sprintf("exec 3</proc/%d/fd/%d 4</proc/%[1]d/fd/%[3]d; echo >go; timeout 20 cat <&4 && [ $(od -An -td4 <&3) = 0 ]", parent, hold.StatusFD, hold.DoneFD))
	equal(t, "state", finalRecord(t, step.ID).State, api.Completed)
}

func TestSlowManagerKilledBeforeItKnowsTheTasks(t *testing.T) {
	withService(t)
	withFailpoints(t)
	const trigger = "/run/stepmgr-failpoints/start-forked"
	must(t, os.WriteFile(trigger, nil, 0o644))
	ok(t, "wait", ok(t, "run", "--detach", "-n", "3", "--pids", "3", "sh", "-c", "echo ran >>runs"))
	equal(t, "the manager got past the fork", exists(trigger), false)
	equal(t, "runs", awaitFile(t, "runs"), "ran\nran\nran")
}
