package commands

import (
	"strconv"

	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// registerContainment adds the flags that only a new job or step can have.
func (l *limitFlags) registerContainment(flags *pflag.FlagSet) {
	flags.BoolFunc(limits.PrivateTmpFlag, "give the job its own /tmp, /var/tmp, /dev/shm and IPC objects, which go with it; --private-tmp=SIZE bounds the directories", func(text string) (err error) {
		l.limits, err = limits.ParsePrivateTmp(l.limits, text)
		return err
	})
	switchFlag(flags, &l.limits.Delegate, limits.DelegateFlag, "let the job's owner make cgroups inside each step, beneath its limits")
	switchFlag(flags, &l.limits.Contain, limits.ContainFlag, "keep podman and tmux inside the job, and end what leaves it; implies --private-tmp and --delegate")
}

// switchFlag is a flag without a value that stays nil unless it is given.
func switchFlag(flags *pflag.FlagSet, target **bool, name, usage string) {
	flags.BoolFunc(name, usage, func(text string) error {
		value, err := strconv.ParseBool(text)
		*target = &value
		return err
	})
}
