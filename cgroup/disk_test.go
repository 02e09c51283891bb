package cgroup

import "testing"

func TestBytesAreCountedOnceInAStackOfDisks(t *testing.T) {
	sda, sdb, mirror := Disk{8, 0}, Disk{8, 16}, Disk{9, 0}
	luks, home, scratch, twoPartitions := Disk{253, 0}, Disk{253, 1}, Disk{253, 2}, Disk{253, 3}
	beneath := map[Disk][]Disk{mirror: {sda, sdb}, luks: {sda}, home: {luks}, scratch: {luks}, twoPartitions: {sdb, sdb}}
	for name, c := range map[string]struct {
		bytes DiskBytes
		want  uint64
	}{
		"no disk":                        {nil, 0},
		"one disk":                       {DiskBytes{sda: 5}, 5},
		"two plain disks":                {DiskBytes{sda: 5, sdb: 7}, 12},
		"LVM on LUKS":                    {DiskBytes{home: 5, scratch: 7, luks: 12, sda: 12}, 12},
		"a partition beside a volume":    {DiskBytes{luks: 5, sda: 8}, 8},
		"a layer that counts nothing":    {DiskBytes{home: 5, sda: 5}, 5},
		"writes to a mirror":             {DiskBytes{mirror: 5, sda: 5, sdb: 5}, 5},
		"reads from a mirror":            {DiskBytes{mirror: 5, sda: 2, sdb: 3}, 5},
		"a volume twice on the one disk": {DiskBytes{twoPartitions: 5, sdb: 8}, 8},
	} {
		if have := c.bytes.total(func(d Disk) []Disk { return beneath[d] }); have != c.want {
			t.Errorf("%s: want %d, have %d", name, c.want, have)
		}
	}
}
