//go:build guest

package suite

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"syscall"
	"testing"
)

const ballast = "/dev/shm/ballast"

// fillWithTmpfs has a step leave the job a file that is as large as a limit allows.
func fillWithTmpfs(t *testing.T, job, limit string) {
	t.Helper()
	quietKernel(t)
	t.Cleanup(func() { os.Remove(ballast) }) //nolint:errcheck // The leak check follows.
	stepmgr("run", "--job", job, "dd", "if=/dev/zero", "of="+ballast, "bs=64k", "count=1000").expect(t, 137, limit)
}

func memoryDir(cgroup string) string {
	if mode == "unified" {
		return "/sys/fs/cgroup" + cgroup
	}
	return "/sys/fs/cgroup/memory" + cgroup
}

// takeLastRoom makes cgroups in a job until the kernel has no memory for another.
// They go with the job's scope.
func takeLastRoom(t *testing.T, job string) {
	t.Helper()
	scope := memoryDir(sliceOf(job) + "/stepmgr-" + job + ".scope")
	for {
		_, err := os.MkdirTemp(scope, "filler")
		if errors.Is(err, syscall.ENOMEM) {
			return
		}
		must(t, err)
	}
}

// tryInFullJob runs a script that exits with 5 if it fits. It may be OOM-killed
// or refused as well, and the user must be told which. It returns the exit status.
// --best-effort must not excuse a step without a memory controller.
func tryInFullJob(t *testing.T, job, script string) int {
	t.Helper()
	r := stepmgr("run", "--job", job, "--best-effort", "--report", "r.json", "sh", "-c", script)
	if r.status == 125 {
		r.expect(t, 125, "job "+job+" has no memory left", "/dev/shm", "stepmgr update "+job+" --mem")
		return r.status
	}
	record := report(t, "r.json")
	verdict := map[int]string{5: "none", 137: "1 by job-limit of 32M"}[r.status]
	if r.status != record.ExitStatus() || oomVerdict(record) != verdict || slices.Contains(record.Unenforced, "mem") {
		t.Fatalf("%s\n%s", r, asJSON(record))
	}
	if r.status == 137 {
		r.expect(t, 137, "job's memory limit of 32")
	}
	return r.status
}

func TestSlowJobFullOfTmpfsStillGetsTrueRecords(t *testing.T) {
	onDemand(t)
	job := newJob(t, "--mem", "32M")
	fillWithTmpfs(t, job, "job's memory limit of 32M")
	// The killed dd has left room for some steps' cgroups. Those count until the
	// kernel gets round to freeing them, so a later step may be refused.
	equal(t, "the first overrun", tryInFullJob(t, job, "exec "+overrun), 137)
	for range 6 {
		tryInFullJob(t, job, "exit 5")
		tryInFullJob(t, job, "exec "+overrun)
	}
	must(t, os.Remove(ballast))
	ok(t, "run", "--job", job, "true")
	equal(t, "the job itself", oomVerdict(status(t, job)), "none")
}

func TestSlowJobWithNoRoomForACgroupSaysSo(t *testing.T) {
	onDemand(t)
	// On v1 the limit cannot rise above that on memory and swap together.
	job := newJob(t, "--mem", "32M", "--swap", "1M")
	fillWithTmpfs(t, job, "job's memory limit of 32M")
	limitFile := memoryDir(sliceOf(job)) + "/memory.limit_in_bytes"
	if mode == "unified" {
		limitFile = memoryDir(sliceOf(job)) + "/memory.max"
	}
	// Each page of room lets a start get further. "stepmgr update" deals in megabytes.
	statuses, limit := map[int]int{}, 32<<20
	for pages := range 8 {
		takeLastRoom(t, job)
		limit += pages * os.Getpagesize()
		must(t, os.WriteFile(limitFile, []byte(strconv.Itoa(limit)), 0))
		statuses[tryInFullJob(t, job, "exit 5")]++
	}
	t.Log("exit statuses:", statuses)
	equal(t, "some were refused", statuses[125] > 0, true)
	ok(t, "update", job, "--mem", "48M")
	equal(t, "with room", tryInFullJob(t, job, "exit 5"), 5)
	equal(t, "the job itself", oomVerdict(status(t, job)), "none")
}

func TestSlowFullLimitAboveTheJobsIsNamed(t *testing.T) {
	onDemand(t)
	job := newJob(t)
	mustSh(t, "systemctl set-property --runtime stepmgr.slice MemoryMax=40M")
	defer mustSh(t, "systemctl set-property --runtime stepmgr.slice MemoryMax=infinity && systemctl revert stepmgr.slice")
	fillWithTmpfs(t, job, "above the job")
	for _, flags := range [][]string{{"--job", job}, {"--mem", "8M"}, nil} {
		// Room comes back whenever the kernel frees an earlier cgroup.
		eventually(t, func() error {
			takeLastRoom(t, job)
			r := stepmgr(append(append([]string{"run"}, flags...), "true")...)
			switch r.status {
			case 0:
			case 137:
				r.expect(t, 137, "above the job")
			default:
				r.expect(t, 125, "/stepmgr.slice, above the job, has no memory left", "of its 40M")
				return nil
			}
			return errors.New("the step was not refused")
		})
	}
}

func TestSlowFullJobSaysSoUnderDirectPlacement(t *testing.T) {
	onDemand(t)
	quietKernel(t)
	t.Cleanup(func() { os.Remove(ballast) }) //nolint:errcheck // The leak check follows.
	inContainer(t, directManager("")+`
		stepmgr job create --id full --mem 32M
		stepmgr run --job full dd if=/dev/zero of=`+ballast+` bs=64k count=1000
		scope=$(find `+memoryDir("/")+` -name stepmgr-full.scope)
		# Room comes back whenever the kernel frees an earlier cgroup.
		for try in $(seq 20); do
			while mktemp -d -p "$scope" >/dev/null; do :; done
			stepmgr run --job full true 2>refusal
			[ $? = 125 ] && break
		done
		rm `+ballast+`
		stepmgr run --job full --report after.json true
		stepmgr cancel full; kill $!; wait`).expect(t, 0)
	contains(t, awaitFile(t, "refusal"), "job full has no memory left", "of its 32M")
	after := report(t, "after.json")
	equal(t, "with room", []string{after.Placement, string(after.State)}, []string{"direct", "completed"})
}
