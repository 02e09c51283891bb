//go:build guest

package suite

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

// loopDisk makes an empty disk of 16M that lasts until the test ends.
func loopDisk(t *testing.T, file string) string {
	t.Helper()
	disk := mustSh(t, "truncate -s 16M "+file+" && losetup -Pf --show "+file)
	t.Cleanup(func() { mustSh(t, "losetup -d "+disk) })
	return disk
}

// volume makes a device-mapper volume that lasts until the test ends.
func volume(t *testing.T, name, table string) string {
	t.Helper()
	mustSh(t, fmt.Sprintf("dmsetup create %s --table '%s'", name, table))
	t.Cleanup(func() { mustSh(t, "dmsetup remove --retry "+name) })
	return "/dev/mapper/" + name
}

// mirror makes an md array of two disks that lasts until the test ends. The guests have no mdadm.
func mirror(t *testing.T, left, right string) string {
	t.Helper()
	t.Cleanup(func() { awaitSh(t, "echo clear >/sys/block/md9/md/array_state") })
	mustSh(t, fmt.Sprintf(`set -e; modprobe raid1; echo md9 >/sys/module/md_mod/parameters/new_array; cd /sys/block/md9/md
		echo none >metadata_version; echo raid1 >level; echo 2 >raid_disks; echo none >resync_start
		echo %s >new_dev; echo %s >new_dev
		slot=0; for disk in dev-*; do echo 16384 >$disk/size; echo $((slot++)) >$disk/slot; done
		echo 16384 >component_size; echo active >array_state`, numbersOf(t, left), numbersOf(t, right)))
	return "/dev/md9"
}

func numbersOf(t *testing.T, device string) string {
	t.Helper()
	return mustSh(t, "printf %d:%d $(stat -Lc '0x%t 0x%T' "+device+")")
}

func TestSlowStackedDisksAreLimitedAndCountedOnce(t *testing.T) {
	withService(t)
	// This partition table has one entry, of 16384 sectors from 2048.
	table := make([]byte, 512)
	copy(table[446:], []byte{4: 0x83, 9: 0x08, 13: 0x40, 64: 0x55, 65: 0xaa})
	must(t, os.WriteFile("first", table, 0o600))
	first, second := loopDisk(t, "first"), loopDisk(t, "second")
	mustSh(t, "udevadm settle")
	partition := first + "p1"
	crypt := volume(t, "crypt", fmt.Sprintf("0 16384 crypt aes-xts-plain64 %064x 0 %s 0", "two halves that are not the same", partition))
	onCrypt := volume(t, "on-crypt", "0 8192 linear "+crypt+" 0")
	striped := volume(t, "striped", "0 16384 striped 2 128 "+second+" 0 "+loopDisk(t, "third")+" 0")
	raid := mirror(t, loopDisk(t, "left"), loopDisk(t, "right"))

	for _, c := range []struct{ named, limited, read string }{
		{onCrypt, onCrypt, onCrypt},
		{striped, striped, striped},
		{raid, raid, raid},
		{numbersOf(t, partition), first, onCrypt},
	} {
		job := newJob(t, "--io-max", c.named+":rbps=1M")
		equal(t, "the limit on "+c.named, status(t, job).Limits.IOMax, new(numbersOf(t, c.limited)+" rbps=1048576"))
		ok(t, "update", job, "--pids", "20")
		mustSh(t, "systemctl daemon-reload")
		slice := map[bool][2]string{true: {"", "io.max"}, false: {"/blkio", "blkio.throttle.read_bps_device"}}[mode == "unified"]
		limited := "cut -d' ' -f1 /sys/fs/cgroup" + slice[0] + sliceOf(job) + "/" + slice[1]
		equal(t, "the disks that the job's slice limits", mustSh(t, limited), numbersOf(t, c.limited))

		// A limit can only make the transfer take longer, so a slow machine cannot fail this.
		text := ok(t, "run", "--job", job, "--report", "r.json", "sh", "-c",
			"dd if="+c.read+` of=/dev/null iflag=direct bs=64k count=32 2>&1 | sed -n 's/.*copied, \([0-9.e-]*\) s.*/\1/p'`)
		if took, err := strconv.ParseFloat(text, 64); err != nil || took < 1.7 {
			t.Fatalf("2M from %s took %q seconds at 1M a second", c.read, text)
		}
		// The programs themselves may have been read from disk too. Linux 6.1 counts nothing on v1.
		if read := report(t, "r.json").Usage.IOReadBytes; (read == nil && mode == "unified") || (read != nil && *read>>20 != 2) {
			t.Fatalf("2M from %s were counted as %s bytes", c.read, asJSON(read))
		}
		ok(t, "update", job, "--io-max", "0")
		equal(t, "the disks that are left", mustSh(t, limited), "")
	}
}

func TestCoreADiskThatTheNodeLacksIsRefusedOrLeftOut(t *testing.T) {
	onDemand(t)
	stepmgr("run", "--io-max", "8:99:rbps=1M", "true").expect(t, api.ExitFailure, "8:99 is no disk of this node")
	stepmgr("run", "--best-effort", "--report", "r.json", "--io-max", "8:99:rbps=1M", "true").expect(t, 0, "--io-max cannot be enforced")
	r := report(t, "r.json")
	equal(t, "unenforced", r.Unenforced, []string{"io-max"})
	equal(t, "the limit", r.Limits.IOMax, nil)
}
