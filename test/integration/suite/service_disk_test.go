//go:build guest

package suite

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/node/store/disk"
)

// ownStateDisk gives the service a state disk that the test can hang or freeze.
func ownStateDisk(t *testing.T) {
	withService(t)
	mustSh(t, stopManager+`; truncate -s 32M /var/tmp/state.img
		dmsetup create state --table "0 65536 linear $(losetup -f --show /var/tmp/state.img) 0"
		mkfs.ext4 -qF /dev/mapper/state; mount /dev/mapper/state /var/lib/stepmgr; systemctl start stepmgr`)
	t.Cleanup(func() {
		sh(t, "dmsetup resume state; fsfreeze -u /var/lib/stepmgr") // Only after a failure is either needed.
		mustSh(t, stopManager+`; umount /var/lib/stepmgr; dmsetup remove --retry state
			losetup -d $(losetup -nO NAME -j /var/tmp/state.img); rm /var/tmp/state.img; systemctl start stepmgr`)
	})
}

func awaitSh(t *testing.T, script string) {
	t.Helper()
	eventually(t, func() error {
		if r := sh(t, script); r.status != 0 {
			return fmt.Errorf("%s: %.1000s", script, r)
		}
		return nil
	})
}

func TestSlowHungStateDiskStopsNoSupervision(t *testing.T) {
	superviseWithoutDisk(t, "dmsetup suspend --nolockfs --noflush state", "dmsetup resume state")
}

func TestSlowFrozenStateDiskStopsNoSupervision(t *testing.T) {
	superviseWithoutDisk(t, "fsfreeze -f /var/lib/stepmgr", "fsfreeze -u /var/lib/stepmgr")
}

// superviseWithoutDisk waits for nothing but conditions while the disk is away. The
// disk never comes back by itself, so whatever depends on it fails the test.
func superviseWithoutDisk(t *testing.T, takeAway, giveBack string) {
	ownStateDisk(t)
	once := scriptSpec("", api.Limits{}, "echo >>runs")
	once.Key = rand.Text() // The manager remembers the keys of earlier tests until the next boot.
	started, err := system.Start(t.Context(), once)
	must(t, err)
	first := finalRecord(t, started.Record.ID)
	awaitSh(t, `[ -z "$(ls /run/stepmgr/steps)" ]`)
	for _, id := range []string{"timed", "cancelled"} {
		ok(t, "run", "--id", id, "--detach", "--grace", "0", "sleep", "600")
	}

	mustSh(t, takeAway)
	ok(t, "run", "--id", "before", "true")
	awaitSh(t, "ps -Lo stat= -p $(pgrep -x "+disk.HelperName+") | grep -q D")
	for _, upset := range []string{"kill --kill-who=main -s KILL", "restart"} {
		old := managerPID(t)
		mustSh(t, "timeout 40 systemctl "+upset+" stepmgr")
		awaitSh(t, fmt.Sprintf("systemctl -q is-active stepmgr && [ $(systemctl show -P MainPID stepmgr) != %d ]", old))
		contains(t, ok(t, "list"), "timed.main", "cancelled.main")
	}
	// One helper hangs, and that of the present manager waits for it.
	awaitSh(t, "[ $(pgrep -cx "+disk.HelperName+") = 2 ]")

	ok(t, "update", "timed", "--time", "1s")
	equal(t, "the timed job", finalRecord(t, "timed.main").State, api.Timeout)
	ok(t, "cancel", "cancelled")
	ok(t, "run", "--id", "named", "true")
	numbered := startScript(t, "", api.Limits{}, "true")
	finalRecord(t, numbered.ID)
	if _, err := system.Start(t.Context(), once); err == nil || !strings.Contains(err.Error(), "already run") {
		t.Errorf("a repeated request gave %v", err)
	}
	stepmgr("history").expect(t, 125, "does not answer")
	awaitSh(t, "! pgrep -x sleep && [ -z \"$(systemctl list-units --all --no-legend 'stepmgr-*.scope')\" ]")

	mustSh(t, giveBack)
	awaitSh(t, `stepmgr history && [ -z "$(ls /run/stepmgr/steps)" ] && [ $(pgrep -cx `+disk.HelperName+`) = 1 ]`)
	equal(t, "runs", mustSh(t, "wc -l <runs"), "1")
	equal(t, "the history", mustSh(t, "stepmgr history --csv | tail -n +2 | cut -d, -f1,5 | xargs"),
		first.ID+",completed before.main,completed timed.main,timeout cancelled.main,cancelled named.main,completed "+numbered.ID+",completed")
}
