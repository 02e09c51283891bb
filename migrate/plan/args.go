package plan

import (
	"slices"
	"strings"
	"unicode"
)

// KernelArgs is a change to the kernel's command line.
type KernelArgs struct {
	Add    []string `json:"add"`
	Remove []string `json:"remove"`
}

// commandLine returns the running kernel's arguments. A space inside quotes does not end an argument.
func (f facts) commandLine() []string {
	quoted := false
	return slices.Collect(strings.FieldsFuncSeq(f.read("/proc/cmdline"), func(r rune) bool {
		quoted = quoted != (r == '"')
		return !quoted && unicode.IsSpace(r)
	}))
}

func (f facts) hasArg(prefixes ...string) bool {
	return slices.ContainsFunc(f.commandLine(), func(arg string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(arg, prefix) })
	})
}

func (f facts) kernelArgs() *KernelArgs {
	wanted := []string{"systemd.unified_cgroup_hierarchy=1"}
	if !f.systemdBooted() {
		wanted = []string{"cgroup_no_v1=all"}
	}
	if f.psiOff() {
		wanted = append(wanted, "psi=1")
	}
	_, wrapperMounts := f.wrapper()
	change := &KernelArgs{Add: []string{}, Remove: []string{}}
	for _, arg := range f.commandLine() {
		key, value, _ := strings.Cut(arg, "=")
		remove := false
		// Dashes and underscores mean the same in a key.
		switch strings.ReplaceAll(key, "-", "_") {
		case "systemd.unified_cgroup_hierarchy":
			remove = !slices.Contains(wanted, arg)
		case "systemd.legacy_systemd_cgroup_controller", "SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE":
			remove = true
		case "swapaccount":
			remove = value == "0"
		case "psi":
			remove = f.psiOff() && !slices.Contains(wanted, arg)
		case "init":
			remove = wrapperMounts
		case "cgroup_disable":
			disabled := strings.Split(value, ",")
			kept := slices.DeleteFunc(slices.Clone(disabled), func(controller string) bool {
				return slices.Contains([]string{"cpu", "cpuset", "io", "blkio", "memory", "pids"}, controller)
			})
			if remove = len(kept) < len(disabled); remove && len(kept) > 0 {
				wanted = append(wanted, key+"="+strings.Join(kept, ","))
			}
		}
		if remove && !slices.Contains(change.Remove, arg) {
			change.Remove = append(change.Remove, arg)
		}
	}
	for _, arg := range wanted {
		if !slices.Contains(f.commandLine(), arg) {
			change.Add = append(change.Add, arg)
		}
	}
	if len(change.Add)+len(change.Remove) == 0 {
		return nil
	}
	return change
}

// removals returns sed scripts that take the unwanted arguments out of the lines
// that an address selects.
func (k *KernelArgs) removals(address string) (scripts []string) {
	for _, arg := range k.Remove {
		scripts = append(scripts, address+`s%(^|[[:space:]"\x27=])`+literal(arg)+`([[:space:]"\x27]|$)%\1\2%g`)
	}
	return scripts
}

// added returns the new arguments as the replacement text of a sed command.
func (k *KernelArgs) added() string {
	return strings.NewReplacer(`\`, `\\`, "&", `\&`, "%", `\%`).Replace(strings.Join(k.Add, " "))
}
