//go:build guest

package suite

import "testing"

func TestSlowPrivateDirectoriesOutlastAgeingAndAPurge(t *testing.T) {
	withService(t)
	const private, other = "{/tmp,/var/tmp}/stepmgr-private-test", "{/tmp,/var/tmp}/stepmgr-other"
	t.Cleanup(func() { mustSh(t, "rm -rf "+private+" "+other) })
	mustSh(t, "for dir in "+private+" "+other+"; do mkdir $dir; touch $dir/file; done")
	const list = "ls {/tmp,/var/tmp}/stepmgr-*/file"
	const kept = "/tmp/stepmgr-private-test/file\n/var/tmp/stepmgr-private-test/file"

	// An age of 0 takes every file. The other lines spare whatever is not this test's.
	mustSh(t, `for dir in /tmp /var/tmp; do
		echo "e $dir - - - 0"
		find $dir -mindepth 1 -maxdepth 1 ! -name stepmgr-private-test ! -name stepmgr-other -printf 'x %p\n'
	done >age.conf
	systemd-tmpfiles --clean $PWD/age.conf /usr/lib/tmpfiles.d/stepmgr.conf`)
	equal(t, "after ageing", mustSh(t, list), kept)
	mustSh(t, "dpkg --purge stepmgr")
	equal(t, "after a purge", mustSh(t, list), kept)
}
