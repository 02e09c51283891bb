package plan

import (
	"os/exec"
	"strings"
	"testing"
)

const unifiedArg = "systemd.unified_cgroup_hierarchy=1"

func TestKernelArgs(t *testing.T) {
	for _, c := range []struct {
		files       files
		add, remove string
	}{
		{files{"/proc/cmdline": `note="a swapaccount=0 b" init=/lib/systemd/systemd`}, unifiedArg, ""},
		{files{"/proc/cmdline": "systemd.unified-cgroup-hierarchy=no swapaccount=0"}, unifiedArg, "systemd.unified-cgroup-hierarchy=no swapaccount=0"},
		{files{"/proc/cmdline": "cgroup_disable=memory,rdma cgroup_disable=misc"}, unifiedArg + " cgroup_disable=rdma", "cgroup_disable=memory,rdma"},
		{files{"/proc/cmdline": "psi=0", "/boot/config-6.1.0-9": "CONFIG_PSI=y\n"}, unifiedArg + " psi=1", "psi=0"},
		{files{"/proc/cmdline": "", "/proc/pressure/memory": ""}, unifiedArg + " psi=1", ""},
		{files{"/proc/cmdline": "", "/proc/pressure/memory": "some", "/boot/config-6.1.0-9": "CONFIG_PSI=y\n"}, unifiedArg, ""},
		{files{"/proc/cmdline": "init=/overlay", "/overlay": "#!/bin/sh\n# no cgroup here\n"}, unifiedArg, ""},
	} {
		change := newNode(t, c.files).plan().KernelArgs
		expect(t, strings.Join(change.Add, " "), c.add)
		expect(t, strings.Join(change.Remove, " "), c.remove)
	}
}

func TestGrubby(t *testing.T) {
	n := newNode(t, files{"/usr/sbin/grubby": "", "/usr/sbin/grub2-mkconfig": "", "/boot/efi/EFI/rocky/grub.cfg": ""})
	expect(t, n.follow(t, "kernel-args"), "grubby --update-kernel=ALL --remove-args='"+legacyArgs+"' --args="+unifiedArg)
}

func TestGrubDefaults(t *testing.T) {
	const defaults = "GRUB_CMDLINE_LINUX_DEFAULT='systemd.unified_cgroup_hierarchy=0 quiet'\nGRUB_CMDLINE_LINUX=\"a=1 " + legacyArgs + "\""
	for want, tree := range map[string]files{
		"update-grub": {
			"/usr/sbin/update-grub": "", "/boot/grub/grub.cfg": "",
			"/etc/default/grub.d/50-cloud.cfg": `GRUB_CMDLINE_LINUX="` + legacyArgs + ` a=1"`,
		},
		"grub2-mkconfig -o /boot/grub2/grub.cfg": {"/usr/sbin/grub2-mkconfig": "", "/boot/grub2/grub.cfg": ""},
		"grub-mkconfig -o /boot/grub/grub.cfg":   {"/usr/bin/grub-mkconfig": "", "/boot/grub/grub.cfg": ""},
	} {
		tree[grubDefaults] = defaults
		n := newNode(t, tree)
		expect(t, n.follow(t, "kernel-args"), want)
		script := ""
		for _, file := range n.find(grubDefaults, grubDefaults+".d/*.cfg") {
			script += ". " + n.dir + file + "\n"
		}
		out, err := exec.Command("sh", "-ec", script+"echo $GRUB_CMDLINE_LINUX $GRUB_CMDLINE_LINUX_DEFAULT").CombinedOutput()
		if err != nil {
			t.Fatal(err, string(out))
		}
		expect(t, string(out), "a=1 "+unifiedArg+" quiet")
	}
}

func TestSystemdBoot(t *testing.T) {
	for _, cmdline := range []string{"", "# ours\nro\n" + legacyArgs + "\n"} {
		n := newNode(t, files{
			"/proc/cmdline": `initrd=\a\initrd ro ` + legacyArgs, kernelCmdline: cmdline,
			"/efi/loader/loader.conf": "", "/usr/bin/kernel-install": "", "/boot/vmlinuz-6.1.0-9": "", "/boot/initrd.img-6.1.0-9": "",
		})
		expect(t, n.follow(t, "kernel-args"), "kernel-install add 6.1.0-9 /boot/vmlinuz-6.1.0-9 /boot/initrd.img-6.1.0-9")
		expect(t, strings.Join(n.lines(kernelCmdline), " "), unifiedArg+" ro")
	}
}

func TestExtlinux(t *testing.T) {
	const config = "/boot/extlinux/extlinux.conf"
	n := newNode(t, files{config: "LABEL a\n  APPEND ro " + legacyArgs + "\nlabel b\n\tappend single\n"})
	n.follow(t, "kernel-args")
	expect(t, n.read(config), "LABEL a APPEND "+unifiedArg+" ro label b append "+unifiedArg+" single")
}

func TestInstalledLoaderThatDidNotBootTheNode(t *testing.T) {
	for _, cmdline := range []string{"BOOT_IMAGE=/vmlinuz BOOTIF=01-02", "root=/dev/vda"} {
		n := newNode(t, files{"/proc/cmdline": cmdline, "/usr/sbin/update-grub": "", "/boot/grub/grub.cfg": ""})
		if s := n.step(t, "kernel-args"); !s.Manual || len(s.Commands) > 0 {
			t.Errorf("%s: have %+v", cmdline, s)
		}
	}
}
