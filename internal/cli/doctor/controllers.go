package doctor

import (
	"context"
	"fmt"
	"os"
	"strings"
)

func checkControllers(_ context.Context, s subject) (o outcome) {
	_, hasV2 := s.layout.V2()
	if len(s.layout.Hierarchies) == 0 {
		return outcome{summary: "none"}
	} else if s.remote && hasV2 {
		return outcome{summary: "a mount table does not tell which controllers cgroup v2 has"}
	}
	type need struct{ controller, onV1, serves string }
	needs := []need{
		{"memory", "memory", "--mem, --swap and OOM verdicts"},
		{"cpu", "cpu", "--cpu-quota"},
		{"cpuset", "cpuset", "--cpus and --cpuset"},
		{"pids", "pids", "--pids"},
		{"io", "blkio", "--io-max and the IO counters"},
	}
	if !hasV2 {
		needs = append(needs, need{"freezer", "freezer", "suspend and a prompt cancel"})
	}
	var present []string
	for _, n := range needs {
		_, found := s.layout.Find(n.controller)
		if _, foundOnV1 := s.layout.Find(n.onV1); found || foundOnV1 {
			present = append(present, n.controller)
			continue
		}
		code := MissingController
		if n.controller == "memory" {
			code = NoMemoryController
		}
		if hasV2 {
			o.add(code, fmt.Sprintf("the %s controller, needed for %s, is disabled at boot, held by an unseen v1 mount or not delegated to this container", n.controller, n.serves), migratePlan)
			continue
		}
		point := "/sys/fs/cgroup/" + n.onV1
		o.add(code, fmt.Sprintf("the %s controller, needed for %s, is not mounted", n.onV1, n.serves),
			fmt.Sprintf("mkdir -p %[1]s && mount -t cgroup -o %[2]s none %[1]s", point, n.onV1))
	}
	o.summary = strings.Join(present, ", ")
	return o
}

func checkSwap(_ context.Context, s subject) (o outcome) {
	switch probe(s.layout).swapLimit {
	case present:
		o.summary = "swap is accounted"
	case undetermined:
		o.summary = "no memory cgroup exists to show whether swap is accounted"
	case absent:
		o.summary = "swap is not accounted"
		effect := "--swap is refused; the node has no swap at present"
		if hasSwap() {
			effect = "--swap is refused, and a job over its --mem swaps instead of being killed"
		}
		o.add(NoSwapAccounting, "the kernel does not account swap until booted with swapaccount=1, so "+effect, addKernelArgument("swapaccount=1"))
	}
	return o
}

func hasSwap() bool {
	table, _ := os.ReadFile("/proc/swaps")
	return strings.Count(string(table), "\n") > 1
}

// addKernelArgument returns the command that adds an argument to the kernel's command
// line. It knows grubby and update-grub. With any other boot loader it refers the user to
// "stepmgr migrate plan".
func addKernelArgument(argument string) string {
	if _, err := os.Stat("/usr/sbin/grubby"); err == nil {
		return "grubby --update-kernel=ALL --args=" + argument + "  # then reboot"
	} else if _, err := os.Stat("/usr/sbin/update-grub"); err == nil {
		return `echo 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX ` + argument + `"' >>/etc/default/grub && update-grub  # then reboot`
	}
	return migratePlan
}
