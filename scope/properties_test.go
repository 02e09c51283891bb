package scope

import (
	"bytes"
	"math"
	"reflect"
	"testing"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/cgroup"
)

func TestCPUMask(t *testing.T) {
	if got, want := cpuMask(cgroup.CPUSet{0, 3, 7, 8, 25}), []byte{0x89, 0x01, 0x00, 0x02}; !bytes.Equal(got, want) {
		t.Errorf("want %x, have %x", want, got)
	}
}

func TestLimitProperties(t *testing.T) {
	limits := cgroup.Limits{Swap: new(uint64(0)), CPUQuota: new(uint64(150))}
	swap, quota := prop("MemorySwapMax", uint64(0)), prop("CPUQuotaPerSecUSec", uint64(1_500_000))
	limits.IO, _ = cgroup.ParseIOLimits("8:16 wbps=4096")
	write, noDisk := prop("IOWriteBandwidthMax", []deviceRate{{"/dev/block/8:16", 4096}}), []deviceRate{}
	const none = uint64(math.MaxUint64)
	for reset, want := range map[bool][]property{
		false: {swap, quota, write},
		true: {prop("MemoryMax", none), swap, quota, prop("TasksMax", none), prop("AllowedCPUs", []byte{}),
			prop("IOReadBandwidthMax", noDisk), prop("IOWriteBandwidthMax", noDisk), write, prop("IOReadIOPSMax", noDisk), prop("IOWriteIOPSMax", noDisk)},
	} {
		if got := limitProperties(limits, reset); !reflect.DeepEqual(got, want) {
			t.Errorf("reset %t: want %v, have %v", reset, want, got)
		}
	}
}

func TestOnlyAnInessentialRejectedPropertyIsLeftOut(t *testing.T) {
	sent := []property{prop("Delegate", true), prop("OOMPolicy", "continue"), prop("TasksMax", uint64(1))}
	for _, c := range []struct {
		errorName, property string
		left                []property
	}{
		{"PropertyReadOnly", "OOMPolicy", []property{sent[0], sent[2]}},
		{"PropertyReadOnly", "Delegate", sent},
		{"PropertyReadOnly", "TasksMaxScale", sent},
		{"InvalidArgs", "OOMPolicy", sent},
	} {
		conn := &Conn{rejected: map[string]bool{}}
		err := dbus.Error{Name: "org.freedesktop.DBus.Error." + c.errorName, Body: []any{"Cannot set property " + c.property + ", or unknown property."}}
		again := conn.learnRejection(err, sent)
		if left := conn.known(sent); again != (len(c.left) < len(sent)) || !reflect.DeepEqual(left, c.left) {
			t.Errorf("%s of %s: try again %t, with %v", c.errorName, c.property, again, left)
		}
	}
}
