//go:build guest

package suite

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

// A deviceNode has numbers that no driver has, so a use that the cgroup allows
// fails with another error than EPERM, or makes a node.
type deviceNode struct {
	format       uint32
	major, minor uint32
}

func (d deviceNode) path() string { return fmt.Sprintf("%o-%d-%d", d.format, d.major, d.minor) }

func (d deviceNode) make(path string) error {
	return unix.Mknod(path, d.format|0o600, int(unix.Mkdev(d.major, d.minor)))
}

func (d deviceNode) refuses(access cgroup.DeviceAccess) bool {
	if access == cgroup.DeviceMknod {
		defer os.Remove("made") //nolint:errcheck // It was not made if refused.
		return errors.Is(d.make("made"), unix.EPERM)
	}
	how := map[cgroup.DeviceAccess]int{cgroup.DeviceRead: unix.O_RDONLY, cgroup.DeviceWrite: unix.O_WRONLY, cgroup.DeviceRead | cgroup.DeviceWrite: unix.O_RDWR}
	fd, err := unix.Open(d.path(), how[access], 0)
	unix.Close(fd)
	return errors.Is(err, unix.EPERM)
}

func TestDeviceFilterAgreesWithItsModel(t *testing.T) {
	onDemand(t)
	// Opening an unknown device would ask for a module each time.
	mustSh(t, "cat /proc/sys/kernel/modprobe >modprobe; echo >/proc/sys/kernel/modprobe")
	t.Cleanup(func() { mustSh(t, "cat modprobe >/proc/sys/kernel/modprobe") })
	var nodes []deviceNode
	for _, format := range []uint32{unix.S_IFCHR, unix.S_IFBLK} {
		for _, numbers := range [][2]uint32{{120, 0}, {120, 121}, {121, 120}, {120, 256}, {4095, 1<<20 - 1}, {2047, 1<<20 - 1}} {
			nodes = append(nodes, deviceNode{format, numbers[0], numbers[1]})
		}
	}
	tried := len(nodes)
	for minor := range uint32(450) {
		nodes = append(nodes, deviceNode{unix.S_IFCHR, 122, minor})
	}
	for _, d := range nodes {
		must(t, d.make(d.path()))
	}
	node, err := migrate.Open()
	must(t, err)
	defer node.Close()
	// One hierarchy is enough, and the others need not be left and entered again.
	key := map[bool]string{true: "", false: "devices"}[mode == "unified"]
	own, err := migrate.Locate(os.Getpid())
	must(t, err)
	home := node.Group(migrate.Location{key: own[key]})

	random := rand.New(rand.NewPCG(6, 1))
	for round := range 40 {
		denied := map[deviceNode]cgroup.DeviceAccess{}
		var picked []deviceNode
		for range random.IntN(10) {
			picked = append(picked, nodes[random.IntN(tried)])
		}
		if round == 0 { // More than one filter holds.
			picked = slices.Concat(nodes[tried:], nodes[:1])
		}
		var rules []cgroup.DeviceRule
		for _, d := range picked {
			access := cgroup.DeviceAccess(1 + random.IntN(7))
			rule, err := cgroup.StatDevice(d.path(), access)
			must(t, err)
			rules, denied[d] = append(rules, rule), denied[d]|access
		}
		group := node.Group(migrate.Location{key: "/filter-test"})
		split := random.IntN(min(len(rules), 10) + 1)
		must(t, errors.Join(group.Create(), group.Deny(rules[:split]), group.Deny(rules[split:]), group.Add(os.Getpid())))
		for _, d := range slices.Concat(nodes[:tried], picked) {
			for _, access := range []cgroup.DeviceAccess{cgroup.DeviceRead, cgroup.DeviceWrite, cgroup.DeviceRead | cgroup.DeviceWrite, cgroup.DeviceMknod} {
				if got, want := d.refuses(access), denied[d]&access != 0; got != want {
					t.Errorf("round %d: %s of %s: want refused %v, under %.300s", round, access, d.path(), want, fmt.Sprint(rules))
				}
			}
		}
		must(t, errors.Join(home.Add(os.Getpid()), group.Remove(t.Context())))
	}
}
