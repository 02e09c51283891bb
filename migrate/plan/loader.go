package plan

import (
	"fmt"
	"slices"
	"strings"
)

const (
	grubDefaults  = "/etc/default/grub"
	kernelCmdline = "/etc/kernel/cmdline"
)

// bootLoader returns the step that changes the kernel's arguments. It looks for the loader
// that actually booted the node, since an installed loader may not be in use. GRUB adds
// BOOT_IMAGE to the kernel's command line, and a network boot adds arguments such as
// BOOTIF.
func (f facts) bootLoader(change *KernelArgs) Step {
	s := Step{Code: "kernel-args", Title: "Change the kernel's arguments"}
	if change == nil {
		s.ask("They already ask for v2, so something mounts v1 before systemd starts. Look in the initramfs.")
		return s
	}
	if len(change.Remove) > 0 {
		s.say("Remove: " + strings.Join(change.Remove, " "))
	}
	if len(change.Add) > 0 {
		s.say("Add: " + strings.Join(change.Add, " "))
	}
	grubConfig := ""
	if f.hasArg("BOOT_IMAGE=") {
		grubConfig = f.first("/boot/grub2/grub.cfg", "/boot/grub/grub.cfg", "/boot/efi/EFI/*/grub.cfg")
	}
	extlinux := f.first("/boot/extlinux/extlinux.conf", "/boot/extlinux.conf", "/boot/syslinux/syslinux.cfg")
	switch {
	case f.hasArg("BOOTIF=", "root=nfs", "root=/dev/nfs", "root=live:", "nfsroot=", "netroot=", "wwid=", "imgurl="):
		s.ask("This node boots from the network. Change them on the provisioning server, and make the other changes in the node's image.")
	case grubConfig != "" && f.hasProgram("grubby"):
		s.run(grubby(change))
	case grubConfig != "" && f.hasProgram("update-grub"):
		s.Commands = append(f.editGrubDefaults(change, true), "update-grub")
	case grubConfig != "" && f.hasProgram("grub2-mkconfig"):
		s.Commands = append(f.editGrubDefaults(change, false), "grub2-mkconfig -o "+quote(grubConfig))
	case grubConfig != "" && f.hasProgram("grub-mkconfig"):
		s.Commands = append(f.editGrubDefaults(change, false), "grub-mkconfig -o "+quote(grubConfig))
	case f.has("/efi/loader/loader.conf", "/boot/loader/loader.conf", "/boot/efi/loader/loader.conf") && f.kernelImage() != "" && f.hasProgram("kernel-install"):
		s.Commands = f.systemdBoot(change)
	case extlinux != "":
		const address = `/^\s*append\s/I `
		s.run(edit(extlinux, append(change.removals(address), address+`s%^\s*\S+%& `+change.added()+`%`)...))
		s.say("If a tool generates " + extlinux + ", change that tool's settings too.")
	default:
		s.ask("No boot loader was found in use. Change them where they come from: the PXE server, or the hypervisor's settings for this machine.")
	}
	return s
}

func grubby(change *KernelArgs) string {
	command := "grubby --update-kernel=ALL"
	if len(change.Remove) > 0 {
		command += " --remove-args=" + quote(strings.Join(change.Remove, " "))
	}
	if len(change.Add) > 0 {
		command += " --args=" + quote(strings.Join(change.Add, " "))
	}
	return command
}

// editGrubDefaults returns the commands that change GRUB's settings. If GRUB reads
// drop-ins, it adds the arguments in a drop-in, because one that came with the system's
// image may override the main file.
func (f facts) editGrubDefaults(change *KernelArgs, dropIns bool) (commands []string) {
	for _, file := range f.find(grubDefaults, grubDefaults+".d/*.cfg") {
		settings := strings.Join(f.lines(file), "\n")
		if slices.ContainsFunc(change.Remove, func(arg string) bool { return strings.Contains(settings, arg) }) {
			commands = append(commands, edit(file, change.removals("")...))
		}
	}
	line := quote(fmt.Sprintf(`GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX %s"`, strings.Join(change.Add, " ")))
	switch {
	case len(change.Add) == 0:
	case dropIns:
		commands = append(commands, fmt.Sprintf("mkdir -p %s.d && echo %s > %[1]s.d/zz-cgroup-v2.cfg", grubDefaults, line))
	default:
		commands = append(commands, fmt.Sprintf(`printf '\n%%s\n' %s >> %s`, line, grubDefaults))
	}
	return commands
}

func (f facts) kernelImage() string {
	return f.first("/usr/lib/modules/"+f.release()+"/vmlinuz", "/boot/vmlinuz-"+f.release())
}

func (f facts) systemdBoot(change *KernelArgs) []string {
	write := edit(kernelCmdline, append(change.removals(""), `0,/^\s*[^#[:space:]]/ s%^\s*[^#[:space:]]%`+change.added()+` &%`)...)
	if len(f.lines(kernelCmdline)) == 0 {
		kept := slices.DeleteFunc(f.commandLine(), func(arg string) bool {
			// The loader adds these two itself.
			return slices.Contains(change.Remove, arg) || strings.HasPrefix(arg, "initrd=") || strings.HasPrefix(arg, "BOOT_IMAGE=")
		})
		write = fmt.Sprintf("mkdir -p /etc/kernel && echo %s > %s", quote(strings.Join(slices.Concat(change.Add, kept), " ")), kernelCmdline)
	}
	install := fmt.Sprintf("kernel-install add %s %s", quote(f.release()), quote(f.kernelImage()))
	if initrd := f.first("/boot/initrd.img-" + f.release()); initrd != "" {
		install += " " + quote(initrd)
	}
	return []string{write, install}
}
