package slurmconf

import "errors"

// A memorySection has Slurm's memory settings. It includes Slurm's defaults, because stepmgr's differ.
type memorySection struct {
	constrainRAM, constrainSwap   bool
	ramPercent, swapPercent       float32
	maxRAMPercent, maxSwapPercent float32
	minRAMMebibytes               uint64
}

func (c *cgroupConf) memory() (*memorySection, error) {
	m := &memorySection{
		constrainRAM:   c.constrains(keyConstrainRAM),
		constrainSwap:  c.constrains(keyConstrainSwap),
		ramPercent:     c.percent(keyAllowedRAM),
		swapPercent:    c.percent(keyAllowedSwap),
		maxRAMPercent:  c.percent(keyMaxRAM),
		maxSwapPercent: c.percent(keyMaxSwap),
	}
	m.minRAMMebibytes, _ = parseMebibytes(c.get(keyMinRAM).value)
	noMemory := errors.New("it leaves a job no memory; write a percentage above 0")
	if m.constrainRAM && m.ramPercent == 0 {
		return nil, c.get(keyAllowedRAM).refuse(noMemory)
	} else if c.limitsMemory() && m.maxRAMPercent == 0 {
		return nil, c.get(keyMaxRAM).refuse(noMemory)
	}
	return m, nil
}

func (c *cgroupConf) limitsMemory() bool {
	return c.constrains(keyConstrainRAM) || c.constrains(keyConstrainSwap)
}

var (
	memoryIsFree = judgement{WithoutEffect, "Slurm ignores it while it constrains neither RAM nor swap."}
	swapIsFree   = judgement{WithoutEffect, "Slurm ignores it while it does not constrain swap."}
)

func (c *cgroupConf) judgeConstrainRAM() judgement {
	switch {
	case c.constrains(keyConstrainRAM):
		return judgement{CarriedOver, "As memory.constrain_ram. Slurm acted on it only if TaskPlugin in slurm.conf has task/cgroup."}
	case c.constrains(keyConstrainSwap):
		return judgement{Different, "As memory.constrain_ram: RAM and swap together become the RAM limit, so on v2 a job cannot swap. Slurm also throttles it above its allocation there; stepmgr does not."}
	}
	return judgement{Different, "Slurm limits no job's memory. stepmgr always enforces a --mem that is asked for."}
}

func (c *cgroupConf) judgeConstrainSwap() judgement {
	if c.constrains(keyConstrainSwap) {
		return judgement{CarriedOver, "As memory.constrain_swap."}
	}
	return judgement{CarriedOver, "As memory.constrain_swap. Swap is unlimited, so a job that outgrows its limit fills the swap before it is killed."}
}

func (c *cgroupConf) judgeAllowedRAM() judgement {
	switch {
	case !c.constrains(keyConstrainRAM):
		return judgement{WithoutEffect, "Slurm ignores it while it does not constrain RAM."}
	case c.percent(keyAllowedRAM) > 100:
		return judgement{Different, "As memory.ram_percent. Slurm also sets a soft limit at the allocation, which on v2 is memory.high and can stall the job. stepmgr sets none: a job runs freely up to the hard limit."}
	}
	return judgement{CarriedOver, "As memory.ram_percent."}
}

func (c *cgroupConf) judgeAllowedSwap() judgement {
	switch {
	case !c.constrains(keyConstrainSwap):
		return swapIsFree
	case c.percent(keyAllowedSwap) == 0:
		return judgement{Different, "As memory.swap_percent. On v1 a job could still swap within its total; on v2, 0 forbids swap."}
	case !c.constrains(keyConstrainRAM):
		return judgement{Different, "As memory.swap_percent. While RAM is not constrained, it raises the RAM limit and gives no swap on v2."}
	}
	return judgement{CarriedOver, "As memory.swap_percent. Slurm up to 23.02.5 gave more on v2: it allowed RAM plus swap as swap."}
}

func (c *cgroupConf) judgeMaxRAM() judgement {
	if !c.limitsMemory() {
		return memoryIsFree
	}
	return judgement{CarriedOver, "As memory.max_ram_percent, a share of the physical RAM unless memory.node_memory is set to the node's RealMemory."}
}

func (c *cgroupConf) judgeMaxSwap() judgement {
	if !c.constrains(keyConstrainSwap) {
		return swapIsFree
	}
	return judgement{CarriedOver, "As memory.max_swap_percent. It is added to the RAM ceiling, as Slurm does, though its manual calls it the whole cap."}
}

func (c *cgroupConf) judgeMinRAM() judgement {
	if !c.limitsMemory() {
		return memoryIsFree
	}
	return judgement{CarriedOver, "As memory.min_ram."}
}
