//go:build guest

package suite

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

const outputDir = "/var/log/stepmgr"

// awaitOutput waits until a command has printed a phrase.
func (p *process) awaitOutput(t *testing.T, phrase string) {
	t.Helper()
	eventually(t, func() error {
		if !strings.Contains(p.stdout.String(), phrase) {
			return fmt.Errorf("want %q in %q, beside %q", phrase, p.stdout.String(), p.stderr.String())
		}
		return nil
	})
}

// onDisk returns a file's length, and how much of its disk it takes.
func onDisk(t *testing.T, path string) (length, taken int64) {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return stat.Size, stat.Blocks * 512
}

func awaitTrimmed(t *testing.T, path string, leastLength, mostTaken int64) {
	t.Helper()
	eventually(t, func() error {
		if length, taken := onDisk(t, path); length < leastLength || taken > mostTaken {
			return fmt.Errorf("%s is %d bytes long, and takes %d", path, length, taken)
		}
		return nil
	})
}

// ownOutputDisk gives the service the output disk that a command mounts.
func ownOutputDisk(t *testing.T, mount string) {
	withService(t)
	mustSh(t, stopManager+"; mkdir -p "+outputDir+"; "+mount+" "+outputDir+" && systemctl start stepmgr.socket stepmgr")
	t.Cleanup(func() {
		sh(t, "fsfreeze -u "+outputDir) // Only after a failure is it needed.
		mustSh(t, stopManager+"; umount --lazy "+outputDir+"; systemctl start stepmgr.socket stepmgr")
	})
}

func TestOnlyItsOwnerAndRootReadKeptOutput(t *testing.T) {
	withService(t)
	member := alice.inGroup(t, "stepmgr")
	id := member.stepmgr("run", "--detach", "sh", "-c", `echo out; printf '\033[2Jerr\n' >&2; exit 3`).expect(t, 0).out()
	record := finalRecord(t, id)
	equal(t, "the file", record.Output, outputDir+"/1001/"+record.Key)
	equal(t, "alice's output", member.stepmgr("logs", id).expect(t, 0).stdout, "out\n\x1b[2Jerr\n")
	contains(t, mustSh(t, "script -qec 'stepmgr logs "+id+"' /dev/null"), `\x1b[2Jerr`)

	bob.stepmgr("logs", id).expect(t, 125, "belongs to alice")
	spawn(bob.command("cat", record.Output)).wait().expect(t, 1, "Permission denied")
	spawn(bob.command("ls", filepath.Dir(record.Output))).wait().expect(t, 2, "Permission denied")
}

func TestAUsersOwnManagerKeepsOutput(t *testing.T) {
	withService(t)
	r := bob.login(t, `id=$(stepmgr run --detach echo mine); stepmgr logs -f $id; stepmgr status --json $id | grep '"output"'`).expect(t, 0)
	contains(t, r.stdout, "mine\n", "/home/bob/.local/state/stepmgr/", "/output/1002/")
}

func TestKeptOutputOutlastsTheManagerAndStaysBounded(t *testing.T) {
	withService(t)
	configure(t, "output: {max_bytes: 1M}")
	must(t, unix.Mkfifo("gate", 0o600))
	gate, err := os.OpenFile("gate", os.O_RDWR, 0)
	must(t, err)
	defer gate.Close()
	step := startScript(t, "", api.Limits{}, "echo before; while read line; do eval $line; done <gate")
	tell := func(command string) {
		_, err := fmt.Fprintln(gate, command)
		must(t, err)
	}
	follower := background("logs", "-f", step.Job)
	follower.awaitOutput(t, "before\n")

	mustSh(t, stopManager)
	tell("echo meanwhile")
	follower.awaitOutput(t, "before\nmeanwhile\n")
	mustSh(t, "systemctl start stepmgr.socket stepmgr")
	tell("yes | head -c 8M")
	awaitTrimmed(t, step.Output, 8<<20, 1200<<10)

	mustSh(t, fmt.Sprintf("kill -KILL $(pgrep -P %d -x %s)", managerPID(t), disk.OutputHelperName))
	tell("yes | head -c 8M")
	awaitTrimmed(t, step.Output, 16<<20, 1200<<10)

	tell("echo last; exit")
	if r := follower.wait().expect(t, 0); !strings.HasSuffix(r.stdout, "y\nlast\n") || strings.Contains(r.stdout, "\x00") {
		t.Errorf("the followed output has zeros, or ends in %q", r.stdout[max(0, len(r.stdout)-20):])
	}
	kept := stepmgr("logs", step.Job).expect(t, 0, "were dropped").stdout
	if len(kept) < 1<<20 || len(kept) > 1200<<10 || strings.TrimLeft(kept, "y\n") != "last\n" {
		t.Errorf("%d bytes are kept, beginning with %.20q", len(kept), kept)
	}
}

func TestOutputPatternsNameAFileForEachTask(t *testing.T) {
	withService(t)
	spec := scriptSpec("", api.Limits{}, "echo $STEPMGR_TASK_ID of $STEPMGR_TASK_COUNT; echo e >&2")
	spec.NewJobID, spec.Tasks, spec.Patterns = "named", 2, true
	spec.Stdout, spec.Stderr = api.Text("%u-%x-%j.%2t"), api.Text("%j.err")
	_, err := system.Start(t.Context(), spec)
	must(t, err)
	finalRecord(t, "named")
	equal(t, "the files", mustSh(t, "grep . *"), "named.err:e\nnamed.err:e\nroot-sh-named.00:0 of 2\nroot-sh-named.01:1 of 2")
	r := stepmgr("logs", "named").expect(t, 0)
	equal(t, "the output and the errors", r.stdout+r.stderr, "0 of 2\ne\ne\n")
}

func TestAFailedStartLeavesNoOutput(t *testing.T) {
	withService(t)
	spec := scriptSpec(newJob(t, "--pids", "2"), api.Limits{}, "true")
	spec.Key, spec.Tasks = "NEVERRAN0123456789", 2
	busy := startScript(t, spec.Job, api.Limits{}, "exec sleep 600")
	if _, err := system.Start(t.Context(), spec); err == nil {
		t.Fatal("the step has started")
	}
	awaitSh(t, fmt.Sprintf("[ -e %s ] && [ ! -e %s/0/%s ]", busy.Output, outputDir, spec.Key))
}

func TestAFullOutputDiskKeepsNoJobFromStarting(t *testing.T) {
	ownOutputDisk(t, "mount -t tmpfs -o size=64M none")
	step := startScript(t, "", api.Limits{}, "yes | head -c 32M")
	equal(t, "the state", finalRecord(t, step.ID).State, api.Completed)
	awaitTrimmed(t, step.Output, 32<<20, 7<<20)

	sh(t, "cat /dev/zero >"+outputDir+"/filler").expect(t, 1)
	id := stepmgr("run", "--detach", "echo", "lost").expect(t, 0, "the output is discarded", "free some space").out()
	equal(t, "the state", finalRecord(t, id).State, api.Completed)
	stepmgr("logs", id).expect(t, 125, "was discarded")
}

func TestSlowFrozenOutputDiskStopsNoStartAndNoHistory(t *testing.T) {
	ownOutputDisk(t, "truncate -s 64M /var/tmp/output.img; mkfs.ext4 -qF /var/tmp/output.img; mount -o loop /var/tmp/output.img")
	must(t, os.Remove("/var/tmp/output.img"))
	quiet := startScript(t, "", api.Limits{}, "exec sleep 600")
	mustSh(t, "fsfreeze -f "+outputDir)
	// The second time, the helper of the first manager still hangs.
	for range 2 {
		id := stepmgr("run", "--detach", "echo", "lost").expect(t, 0, "the output is discarded", "does not answer").out()
		equal(t, "the state", finalRecord(t, id).State, api.Completed)
		awaitSh(t, `[ $(ls /run/stepmgr/steps | wc -l) = 1 ]`)
		contains(t, ok(t, "history"), id)
		mustSh(t, "timeout 40 systemctl restart stepmgr")
	}
	ok(t, "cancel", quiet.Job)

	mustSh(t, "fsfreeze -u "+outputDir)
	awaitSh(t, `[ "$(stepmgr logs -f $(stepmgr run --detach echo back))" = back ]`)
}

func TestLogsFollowsAPendingJobThroughItsRetries(t *testing.T) {
	withService(t)
	const script = "echo attempt $STEPMGR_ATTEMPT; [ $STEPMGR_ATTEMPT = 3 ]"
	must(t, os.WriteFile("sweep-007", []byte("what an earlier job wrote\n"), 0o644))
	kept := ok(t, "submit", "--hold", "--retry", "2", "sh", "-c", script)
	array := ok(t, "submit", "--hold", "--retry", "2", "--array", "7", "--name", "sweep", "-o", "%x-%3a", "sh", "-c", script)
	stepmgr("logs", array).expect(t, 125, "stepmgr logs "+array+"_7")
	for _, id := range []string{kept, array + "_7"} {
		follower := background("logs", "-f", id)
		eventually(t, func() error {
			if !strings.Contains(follower.stderr.String(), "is pending") {
				return fmt.Errorf("logs has said %q", follower.stderr.String())
			}
			return nil
		})
		ok(t, "release", id)
		equal(t, "the output of "+id, follower.wait().expect(t, 0, "attempt 3 follows").stdout, "attempt 1\nattempt 2\nattempt 3\n")
	}
	equal(t, "the second attempt", ok(t, "logs", "--attempt", "2", kept), "attempt 2")
}

func TestWhyShowsTheLastLinesOfOutputToTheOwnerAlone(t *testing.T) {
	withService(t)
	id := ok(t, "submit", "sh", "-c", "seq 100; exit 1")
	finalRecord(t, id)
	contains(t, ok(t, "why", id), "has more.\n  | 91\n", "  | 100")
	if told := bob.stepmgr("why", id).expect(t, 0).stdout; strings.Contains(told, "| 100") {
		t.Errorf("bob is told:\n%s", told)
	}
}
