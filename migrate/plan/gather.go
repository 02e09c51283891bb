package plan

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/migrate"
)

const (
	programTimeout = 10 * time.Second
	sampleSize     = 3
)

func gather(ctx context.Context) (facts, error) {
	layout, err := migrate.Detect()
	if err != nil {
		return facts{}, err
	}
	f := facts{layout: layout, root: os.DirFS("/")}
	own, _ := migrate.Locate(os.Getpid()) // A kernel without cgroups has no such file.
	for key := range own {
		for controller := range strings.SplitSeq(key, ",") {
			if controller != "" && !strings.HasPrefix(controller, "name=") {
				f.onV1 = append(f.onV1, controller)
			}
		}
	}
	slices.Sort(f.onV1)
	if f.inContainer() || (layout.Mode == migrate.Unified && len(f.onV1) == 0) {
		return f, nil
	}
	f.foreign = foreignTrees(layout)
	f.systemd = versionOf(ctx, "systemctl", "--version")
	f.slurm = versionOf(ctx, "slurmd", "-V")
	f.docker = versionOf(ctx, "dockerd", "--version")
	return f, nil
}

// versionOf returns the first line that a program prints.
func versionOf(ctx context.Context, program, flag string) string {
	if _, err := exec.LookPath(program); err != nil {
		program = "/usr/sbin/" + program // It is not on an ordinary user's PATH.
	}
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, program, flag)
	command.WaitDelay = programTimeout // A shorter delay could lose the answer on a busy node.
	out, _ := command.Output()
	line, _, _ := strings.Cut(string(out), "\n")
	return line
}

func foreignTrees(layout migrate.Layout) (trees []foreignTree) {
	hierarchies, pids := map[string][]string{}, map[string][]int{}
	for _, h := range layout.Hierarchies {
		if h.Version != 1 {
			continue
		}
		entries, _ := os.ReadDir(h.Mounts[0].Point)
		for _, entry := range entries {
			if name := entry.Name(); entry.IsDir() && !managed(name) {
				found, _ := cgroup.Dir(h.Mounts[0].Point).Child(name).IDs("cgroup.procs")
				hierarchies[name], pids[name] = append(hierarchies[name], h.Key()), append(pids[name], found...)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(hierarchies)) {
		members := slices.Compact(slices.Sorted(slices.Values(pids[name])))
		tree := foreignTree{name: name, hierarchies: hierarchies[name], processes: len(members)}
		for _, pid := range members[:min(len(members), sampleSize)] {
			if comm, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); err == nil {
				tree.sample = append(tree.sample, fmt.Sprintf("%s (%d)", strings.TrimSpace(string(comm)), pid))
			}
		}
		trees = append(trees, tree)
	}
	return trees
}

// managed reports whether a cgroup is named like a systemd unit. stepmgr's cgroups are
// named that way too.
func managed(name string) bool {
	return slices.Contains([]string{".slice", ".scope", ".service", ".mount", ".socket", ".swap"}, path.Ext(name))
}
