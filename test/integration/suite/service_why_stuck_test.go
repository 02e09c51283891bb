//go:build guest

package suite

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// whySays waits until "why" mentions each phrase, and logs what it said.
func whySays(t *testing.T, id string, phrases ...string) string {
	t.Helper()
	var text string
	eventually(t, func() error {
		record, err := system.Status(t.Context(), api.Target{ID: id})
		must(t, err)
		text = ok(t, "why", id)
		for _, phrase := range phrases {
			if strings.Contains(text, phrase) {
				continue
			}
			if err = fmt.Errorf("want %q in:\n%s", phrase, text); record.State.Final() {
				t.Fatal(err)
			}
			return err
		}
		return nil
	})
	t.Logf("$ stepmgr why %s\n%s", id, text)
	return text
}

// recordHooks configures hooks that log what they are told, and returns a
// function that waits for the log to be exactly some lines.
func recordHooks(t *testing.T) (expect func(lines ...string)) {
	t.Helper()
	log, err := filepath.Abs("hooks.log")
	must(t, err)
	hook := fmt.Sprintf(`[/bin/sh, -c, 'echo $STEPMGR_HOOK $STEPMGR_STEP_ID $STEPMGR_STUCK_STEPS >>"$0"', %s]`, log)
	configure(t, fmt.Sprintf("timeouts: {suspend: 500ms}\nhooks:\n  stuck: %s\n  recovered: %s\n", hook, hook))
	return func(lines ...string) {
		t.Helper()
		eventually(t, func() error {
			if text, _ := os.ReadFile(log); strings.TrimSpace(string(text)) != strings.Join(lines, "\n") {
				return fmt.Errorf("want the hooks %q, have %q", lines, text)
			}
			return nil
		})
	}
}

func TestSlowWhyFrozenFilesystem(t *testing.T) {
	withService(t)
	expectHooks := recordHooks(t)
	mount, err := filepath.Abs("frozen mount")
	must(t, err)
	mustSh(t, `truncate -s 8M disk && mke2fs -q -t ext4 disk && mkdir "frozen mount" && mount -o loop disk "frozen mount"`)
	t.Cleanup(func() { sh(t, `fsfreeze -u "frozen mount"; umount "frozen mount"`) })

	// One task blocks on a descriptor and in a thread, the other on a relative name.
	job := newJob(t, "--id", "ice")
	ok(t, append([]string{"run", "--job", job, "--detach", "--stuck-after", "1s", "-o", "writer.log", "--"}, workload(t, "write", mount+"/log")...)...)
	awaitFile(t, "writer.log")
	mustSh(t, `fsfreeze -f "frozen mount"`)
	ok(t, "run", "--job", job, "--detach", "--stuck-after", "1s", "--", "touch", "frozen mount/new")
	whySays(t, "ice.1", "running", "(touch) is blocked in openat on "+mount+"/new")
	whySays(t, "ice.0", "Thread ", "blocked in write on "+mount+"/log")

	stepmgr("suspend", "ice.1").expect(t, api.ExitFailure, "nothing was suspended", "stepmgr why ice.1")
	equal(t, "state after suspend", status(t, "ice.1").State, api.Running)

	stepmgr("cancel", "--grace", "0", "ice.1").expect(t, api.ExitFailure, "stuck", mount)
	expectHooks("stuck ice.1 1")
	whySays(t, "ice.1", "has been stuck", "User root cancelled", "mount "+mount+" (ext4, from /dev/loop", "fsfreeze --unfreeze '"+mount+"'")
	ok(t, "run", "--job", job, "--", "true")
	stepmgr("cancel", "--grace", "0", job).expect(t, api.ExitFailure, "stuck")
	awaitState(t, "ice.0", api.Stuck)
	expectHooks("stuck ice.1 1", "stuck ice.0 2")
	whySays(t, job, "Job ice cannot end", "blocked in write", "blocked in openat")
	before := status(t, "ice.0").Stuck
	if task := before.Tasks[0]; task.TID == task.PID || len(task.Stack) == 0 || task.Wchan == nil {
		t.Fatalf("want a thread with its stack, have %s", asJSON(before))
	}
	if seen := bob.stepmgr("why", "--json", job).expect(t, 0).stdout; strings.Contains(seen, "frozen mount") || strings.Contains(seen, "touch") {
		t.Fatalf("another user is shown the evidence: %s", seen)
	}

	mustSh(t, "systemctl restart stepmgr.service")
	equal(t, "evidence after a restart", awaitState(t, "ice.0", api.Stuck).Stuck, before)
	ok(t, "run", "--", "true")
	expectHooks("stuck ice.1 1", "stuck ice.0 2")

	mustSh(t, `fsfreeze -u "frozen mount"`)
	awaitState(t, job, api.Cancelled)
	awaitClean(t)
	// The two recover in either order, and the last must hear that none is left.
	log := strings.Split(awaitFile(t, "hooks.log"), "\n")
	if len(log) != 4 || !strings.HasPrefix(log[2], "recovered") || !strings.HasPrefix(log[3], "recovered") || !strings.HasSuffix(log[3], " 0") {
		t.Fatalf("hooks: %q", log)
	}
	whySays(t, "ice.1", "was cancelled", "It was stuck for", mount)
}

func TestSlowWhySuspendedDevice(t *testing.T) {
	withService(t)
	expectHooks := recordHooks(t)
	loop := mustSh(t, "truncate -s 8M disk && losetup --find --show disk")
	t.Cleanup(func() { sh(t, "dmsetup resume slow; dmsetup remove --retry slow; losetup -d "+loop) })
	mustSh(t, "dmsetup create slow --table '0 16384 linear "+loop+" 0' && udevadm settle && dmsetup suspend slow")

	id := ok(t, "run", "--detach", "--stuck-after", "1s", "--", "dd", "if=/dev/mapper/slow", "of=/dev/null", "iflag=direct", "bs=4k", "count=1")
	whySays(t, id, "(dd) is blocked in read")
	stepmgr("suspend", id).expect(t, api.ExitFailure, "nothing was suspended")
	stepmgr("cancel", "--grace", "0", id).expect(t, api.ExitFailure, "stuck", "/dev/mapper/slow")
	whySays(t, id, "the device /dev/mapper/slow, which is suspended", "dmsetup resume /dev/mapper/slow")
	expectHooks("stuck " + id + " 1")
	ok(t, "run", "--", "true")

	// It is released while no manager runs.
	pid := status(t, id).Pids[0]
	mustSh(t, "systemctl stop stepmgr.socket stepmgr.service && dmsetup resume slow")
	eventually(t, func() error {
		if alive(pid) {
			return fmt.Errorf("process %d is alive", pid)
		}
		return nil
	})
	mustSh(t, "systemctl start stepmgr.socket stepmgr.service")
	awaitState(t, id, api.Cancelled)
	expectHooks("stuck "+id+" 1", "recovered "+id+" 0")
}
