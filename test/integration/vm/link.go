package vm

import (
	"context"
	"fmt"
	"io"
)

// linkHardware is the second network card. Its socket is inherited as
// descriptor 5, so the link is on no network of the host's.
func (g Guest) linkHardware() []string {
	if !g.Linked {
		return nil
	}
	return []string{"-netdev", "socket,id=link,fd=5", "-device", "virtio-net-pci,netdev=link,addr=0x10"}
}

// LinkAddress is the address of the first (0) or second (1) machine of a [Link].
func LinkAddress(end int) string { return fmt.Sprintf("192.168.77.%d", end+1) }

// Link joins two machines of a Linked guest by a cable of their own, until
// either is closed or rebooted.
func Link(ctx context.Context, a, b *Machine) error {
	ends := []*Machine{a, b}
	for end, m := range ends {
		from, to := m.qemu.cable, ends[1-end].qemu.cable
		go func() { _, _ = io.Copy(to, from) }() // It ends with either machine.
		// Copies of one snapshot have the same hardware address.
		up := fmt.Sprintf("ip link set eth1 address 52:54:00:77:00:%02x up && ip address add %s/24 dev eth1", end+1, LinkAddress(end))
		if out, err := m.Run(ctx, up); err != nil {
			return fmt.Errorf("link %s: %w\n%s", m.Guest.Name, err, out)
		}
	}
	return nil
}
