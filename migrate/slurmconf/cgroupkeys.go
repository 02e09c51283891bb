package slurmconf

// These are the keys of cgroup.conf whose values affect the result.
const (
	keyPlugin           = "cgroupplugin"
	keyConstrainCores   = "constraincores"
	keyConstrainDevices = "constraindevices"
	keyConstrainRAM     = "constrainramspace"
	keyConstrainSwap    = "constrainswapspace"
	keyAllowedRAM       = "allowedramspace"
	keyAllowedSwap      = "allowedswapspace"
	keyMaxRAM           = "maxrampercent"
	keyMaxSwap          = "maxswappercent"
	keyMinRAM           = "minramspace"
	keyAllowedDevices   = "alloweddevicesfile"
)

// slurmDefaults apply to the keys that a cgroup.conf leaves out.
var slurmDefaults = []setting{
	{key: "ConstrainCores", value: "no"},
	{key: "ConstrainDevices", value: "no"},
	{key: "ConstrainRAMSpace", value: "no"},
	{key: "ConstrainSwapSpace", value: "no"},
	{key: "AllowedRAMSpace", value: "100"},
	{key: "AllowedSwapSpace", value: "0"},
	{key: "MaxRAMPercent", value: "100"},
	{key: "MaxSwapPercent", value: "100"},
	{key: "MinRAMSpace", value: "30"},
}

type cgroupKey struct {
	// check is nil where any value will do.
	check check
	judge func(*cgroupConf) judgement
}

func always(verdict Verdict, note string) cgroupKey {
	return cgroupKey{judge: func(*cgroupConf) judgement { return judgement{verdict, note} }}
}

var (
	slurmsTree   = always(WithoutEffect, "stepmgr names and places its own cgroups, under stepmgr.slice.")
	systemdUse   = always(WithoutEffect, "How stepmgr uses systemd is set by its own placement and timeouts.start.")
	controllers  = always(WithoutEffect, "stepmgr enables the controllers that it needs.")
	neverRead    = always(Obsolete, "Slurm accepts it and never reads it.")
	releaseAgent = always(Obsolete, "Release agents belong to cgroup v1. Slurm 22.05 and later refuse it.")
	kernelMemory = always(Obsolete, "Slurm 23.11 and later refuse it. On v2, kernel memory counts against the one memory limit.")
	longGone     = always(Obsolete, "Only old releases of Slurm know it; current ones refuse it.")
)

// cgroupKeys has every key that a release of Slurm has known.
var cgroupKeys = map[string]cgroupKey{
	keyPlugin:           {oneOf("autodetect", "cgroup/v1", "cgroup/v2", "disabled"), (*cgroupConf).judgePlugin},
	keyConstrainCores:   {parsedBy(parseBoolean), (*cgroupConf).judgeCores},
	keyConstrainDevices: {parsedBy(parseBoolean), (*cgroupConf).judgeDevices},
	keyConstrainRAM:     {parsedBy(parseBoolean), (*cgroupConf).judgeConstrainRAM},
	keyConstrainSwap:    {parsedBy(parseBoolean), (*cgroupConf).judgeConstrainSwap},
	keyAllowedRAM:       {parsedBy(parsePercent), (*cgroupConf).judgeAllowedRAM},
	keyAllowedSwap:      {parsedBy(parsePercent), (*cgroupConf).judgeAllowedSwap},
	keyMaxRAM:           {parsedBy(parsePercent), (*cgroupConf).judgeMaxRAM},
	keyMaxSwap:          {parsedBy(parsePercent), (*cgroupConf).judgeMaxSwap},
	keyMinRAM:           {parsedBy(parseMebibytes), (*cgroupConf).judgeMinRAM},

	"cgroupmountpoint":        always(WithoutEffect, "stepmgr finds the cgroup mounts in the mount table."),
	"cgroupslice":             slurmsTree,
	"cgroupjobidpaths":        slurmsTree,
	"systemdtimeout":          systemdUse,
	"ignoresystemd":           systemdUse,
	"ignoresystemdonfailure":  systemdUse,
	"enablecontrollers":       controllers,
	"enableextracontrollers":  controllers,
	"memoryswappiness":        always(WithoutEffect, "Cgroup v2 has no swappiness of its own. To keep jobs out of swap, constrain swap to 0 percent, which on v1 also sets their swappiness to 0."),
	"signalchildrenprocesses": always(WithoutEffect, "stepmgr has no such switch: when it ends a step, it signals every process in it."),

	keyAllowedDevices:        always(Obsolete, "Slurm ignores it since 22.05. stepmgr leaves every device outside the pool as it is."),
	"cgroupautomount":        always(Obsolete, "Slurm ignores it since 23.11. stepmgr mounts nothing."),
	"taskaffinity":           always(Obsolete, "Slurm 22.05 and later refuse it."),
	"memorylimitenforcement": neverRead,
	"memorylimitthreshold":   neverRead,
	"cgroupreleaseagentdir":  releaseAgent,
	"cgroupreleaseagent":     releaseAgent,
	"constrainkmemspace":     kernelMemory,
	"allowedkmemspace":       kernelMemory,
	"maxkmempercent":         kernelMemory,
	"minkmemspace":           kernelMemory,
	"rootownedcgroups":       longGone,
	"cgroupsubsystems":       longGone,
	"cgroupmountoptions":     longGone,
	"usercgroupparams":       longGone,
	"jobcgroupparams":        longGone,
	"jobstepcgroupparams":    longGone,
}
