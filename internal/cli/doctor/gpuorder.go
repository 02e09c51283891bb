package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/migrate/slurmconf"
)

// A gpuComparison checks that each GPU index means the same card to Slurm as it does to
// stepmgr's pool. They must agree, because the plugin passes Slurm's indexes on unchanged.
type gpuComparison struct {
	slurm slurmconf.NodeGPUs
	pool  gres.Pool
	// slurmConf and source are the files that Slurm's GPUs and the pool come from.
	slurmConf, source string
	// cards are the node's GPUs. NVIDIA's cards are in the order of their PCI addresses.
	cards []gres.Card
	// identify returns the same id for all paths that lead to the same device.
	identify func(path string) (id string, found bool)
}

// A gpuOrder lists the device files of each GPU, by index.
type gpuOrder [][]string

// judge compares the two orders. known is false if they cannot be compared, and then the
// outcome has only a summary.
func (c gpuComparison) judge() (o outcome, known bool) {
	if len(c.slurm.GPUs) == 0 {
		return outcome{summary: "Slurm gives this node no GPU"}, true
	}
	orders := c.slurmOrders()
	if len(orders) == 0 {
		return outcome{summary: "not checked, since Slurm's files do not tell which card has which index"}, false
	} else if slices.ContainsFunc(c.pool.Faults, func(f gres.Fault) bool { return f.Name == "gpu" }) || !c.allExist(orders[0]) {
		return outcome{summary: "not checked, since the device of a GPU is missing"}, false
	}
	pool := slices.DeleteFunc(slices.Clone(c.pool.Resources), func(r api.Resource) bool { return r.Name != "gpu" })
	if slices.ContainsFunc(pool, func(r api.Resource) bool { return len(r.Devices) == 0 }) {
		return outcome{summary: "not checked, since the pool only counts its GPUs"}, false
	}
	order := orders[0]
	if !slices.ContainsFunc(orders, func(order gpuOrder) bool { return c.firstWrong(order, pool) < 0 }) {
		wrong := pool[c.firstWrong(order, pool)]
		o.add(SlurmGPUOrder, fmt.Sprintf("Slurm's GPU %d is %s, but gpu@%[1]d of the pool in %[3]s is %s, so a job gets the wrong card; %s",
			wrong.Index, strings.Join(order[wrong.Index], "+"), c.source, strings.Join(pathsOf(wrong), "+"), c.cause()), c.fix(order))
		return o, true
	}
	for index := range order {
		if !slices.ContainsFunc(pool, func(r api.Resource) bool { return r.Index == index }) {
			o.add(SlurmGPUMissing, fmt.Sprintf("Slurm gives this node %s at %s, but the pool in %s has no gpu@%d, so a job that is given that one cannot start",
				quantity.FormatCount(len(order), "GPU"), c.slurm.Position, c.source, index), c.fix(order))
			return o, true
		}
	}
	return outcome{summary: fmt.Sprintf("the pool and %s agree on %s", c.slurmConf, quantity.FormatCount(len(order), "GPU"))}, true
}

// slurmOrders returns each order in which slurmd may have numbered the GPUs, the most
// likely one first. It returns nil if the order cannot be known.
func (c gpuComparison) slurmOrders() []gpuOrder {
	var listed, onBus gpuOrder
	for _, gpu := range c.slurm.GPUs {
		if c.slurm.AutoDetect != "" && (gpu.Instance || len(gpu.Files) > 1) {
			return nil
		} else if len(gpu.Files) > 0 {
			listed = append(listed, gpu.Files)
		}
	}
	allListed := len(listed) == len(c.slurm.GPUs)
	if c.slurm.AutoDetect == "" && allListed {
		return []gpuOrder{listed}
	}
	for _, card := range c.cards {
		isListed := slices.ContainsFunc(listed, func(files []string) bool { return files[0] == card.Path })
		if card.Vendor == api.NVIDIA && !card.Guessed && (isListed || !allListed) {
			onBus = append(onBus, []string{card.Path})
		}
	}
	// If the node has more cards than Slurm counts, we cannot know which of them Slurm has
	// chosen. If the pool has a MIG instance, Slurm may have detected instances instead of
	// whole cards.
	if len(onBus) != len(c.slurm.GPUs) || slices.ContainsFunc(c.pool.Resources, func(r api.Resource) bool { return r.Name == "gpu" && len(r.Devices) > 1 }) {
		return nil
	}
	switch {
	case c.slurm.AutoDetect == "nvidia":
		// These paths differ only in their numbers, so sorting by length first gives numeric order.
		slices.SortFunc(onBus, func(a, b []string) int { return cmp.Or(len(a[0])-len(b[0]), strings.Compare(a[0], b[0])) })
		return []gpuOrder{onBus}
	case c.slurm.AutoDetect == "nvml" && allListed:
		// If slurmd cannot load NVIDIA's library, it behaves as if AutoDetect were off.
		return []gpuOrder{onBus, listed}
	case c.slurm.AutoDetect == "nvml":
		return []gpuOrder{onBus}
	}
	return nil
}

func (c gpuComparison) allExist(order gpuOrder) bool {
	return !slices.ContainsFunc(slices.Concat(order...), func(path string) bool {
		_, found := c.identify(path)
		return !found
	})
}

// firstWrong returns the position in pool of the first GPU that differs from Slurm's GPU
// with the same index, or -1. It ignores indexes that Slurm does not have, because no
// Slurm job asks for them.
func (c gpuComparison) firstWrong(order gpuOrder, pool []api.Resource) int {
	return slices.IndexFunc(pool, func(r api.Resource) bool {
		return r.Index < len(order) && !c.sameGPU(order[r.Index], pathsOf(r))
	})
}

// sameGPU reports whether two lists of devices mean the same GPU, which they do if one
// list contains the other. Two MIG instances of one card count as different, because each
// has a device that the other lacks.
func (c gpuComparison) sameGPU(a, b []string) bool {
	within := func(some, all []string) bool {
		return !slices.ContainsFunc(some, func(path string) bool {
			return !slices.ContainsFunc(all, func(other string) bool { return c.cardDevice(path) == c.cardDevice(other) })
		})
	}
	return within(a, b) || within(b, a)
}

// cardDevice returns the id of a device. An AMD card's cardN gets the id of the same
// card's renderD, so that the two compare equal.
func (c gpuComparison) cardDevice(path string) string {
	id, _ := c.identify(path)
	for _, card := range c.cards {
		for _, other := range card.OtherPaths {
			if otherID, found := c.identify(other); found && otherID == id {
				id, _ = c.identify(card.Path)
				return id
			}
		}
	}
	return id
}

func pathsOf(r api.Resource) (paths []string) {
	for _, device := range r.Devices {
		paths = append(paths, device.Path)
	}
	return paths
}

func (c gpuComparison) cause() string {
	switch c.slurm.AutoDetect {
	case "":
		return fmt.Sprintf("Slurm numbers the GPUs by the types in Gres at %s, and then by the lines of %s", c.slurm.Position, c.slurm.GresConf)
	case "nvidia":
		return "with AutoDetect=nvidia in " + c.slurm.GresConf + ", Slurm numbers the GPUs by the names of their devices"
	}
	return "with AutoDetect=" + c.slurm.AutoDetect + " in " + c.slurm.GresConf + ", Slurm numbers the GPUs by their PCI addresses"
}

// fix returns the command that corrects the pool. With AutoDetect it lists the files
// itself, because the order then depends on the node's cards, which "stepmgr migrate
// import" cannot see.
func (c gpuComparison) fix(order gpuOrder) string {
	const reload = ", then run: systemctl reload stepmgr"
	if c.slurm.AutoDetect != "" {
		return changeSetting(c.source) + "  # list the files of gpu as " + strings.Join(slices.Concat(order...), ", ") + reload
	}
	return shell("stepmgr", "migrate", "import", "--node", c.slurm.Node, c.slurmConf, c.slurm.GresConf) + "  # put its gres in " + c.source + reload
}
