package commands

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// optional is a flag that stays nil unless it is given.
type optional[T any] struct {
	target **T
	parse  func(string) (T, error)
}

func (o optional[T]) String() string { return "" }
func (o optional[T]) Type() string   { return "value" }

func (o optional[T]) Set(text string) error {
	value, err := o.parse(text)
	if err == nil {
		*o.target = &value
	}
	return err
}

func optionalFlag[T any](flags *pflag.FlagSet, target **T, name string, parse func(string) (T, error), usage string) {
	flags.Var(optional[T]{target, parse}, name, usage)
}

// listFlag joins the values of a flag that may be repeated.
func listFlag(flags *pflag.FlagSet, target **string, name, separator string, parse func(string) (string, error), usage string) {
	optionalFlag(flags, target, name, func(text string) (string, error) {
		value, err := parse(text)
		if *target != nil {
			value = **target + separator + value
		}
		return value, err
	}, usage)
}

// limitFlags are the LIMITS of run, submit, job create, update and requeue.
type limitFlags struct {
	limits     api.Limits
	bestEffort bool
}

func (l *limitFlags) register(flags *pflag.FlagSet) {
	l.registerLimits(flags)
	flags.BoolVar(&l.bestEffort, "best-effort", false, "go on, with a warning, if a limit cannot be enforced")
}

func (l *limitFlags) registerLimits(flags *pflag.FlagSet) {
	flags.SortFlags = false
	optionalFlag(flags, &l.limits.MemoryBytes, "mem", quantity.OrUnlimited(quantity.ParseSize), "limit memory to `SIZE`, such as 512M or 1.5G; a bare number is MiB")
	optionalFlag(flags, &l.limits.SwapBytes, "swap", parseSwap, "allow `SIZE` of swap on top of --mem, or unlimited (default 0 with --mem)")
	optionalFlag(flags, &l.limits.CPUs, "cpus", quantity.OrUnlimited(parseCPUCount), "take `N` CPUs that no other request gets")
	optionalFlag(flags, &l.limits.CPUSet, "cpuset", parseCPUList, "run only on the CPUs in `LIST`, such as 0-3,8")
	optionalFlag(flags, &l.limits.CPUQuotaPercent, "cpu-quota", quantity.OrUnlimited(parsePercent), "limit CPU time to `PCT`, 100 being one CPU")
	optionalFlag(flags, &l.limits.Pids, "pids", quantity.OrUnlimited(quantity.ParseCount), "allow at most `N` processes and threads")
	listFlag(flags, &l.limits.IOMax, "io-max", ";", parseIOMax, "limit a disk's bandwidth and IOPS to `SPEC`, such as /dev/sda:rbps=50M,wiops=200; may be repeated")
	listFlag(flags, &l.limits.Gres, "gres", ",", parseGres, "take `NAME[:TYPE][:N]` of the node's pool, such as gpu:2; may be repeated")
	optionalFlag(flags, &l.limits.TimeUSec, "time", quantity.InUSec(quantity.ParseTimeLimit), "limit wall time to `TIME`, such as 90s, 1h30m, 10 (minutes) or 1-12:00:00")
	optionalFlag(flags, &l.limits.GraceUSec, "grace", quantity.InUSec(quantity.ParseDuration), "wait `DURATION` between SIGTERM and SIGKILL (default 10s)")
	optionalFlag(flags, &l.limits.StuckAfterUSec, "stuck-after", quantity.InUSec(quantity.ParseDuration), "report the step stuck `DURATION` after SIGKILL (default 60s)")
	optionalFlag(flags, &l.limits.WaitStragglersUSec, "wait-stragglers", quantity.InUSec(quantity.ParseDuration), "let processes that outlive the command go on for `DURATION` (default while they work, up to 30s)")
	switchFlag(flags, &l.limits.OOMKillStep, "oom-kill-step", "end the whole step on one OOM kill")
	optionalFlag(flags, &l.limits.OnOOM, "on-oom", parseOOMAction, "take `ACTION` at the first OOM kill: continue, term (end the step with its grace) or kill (default continue)")
	flags.Func("signal", "send `SIG@D` to the tasks: the signal SIG, the duration D before the time limit, such as USR1@90s; or none", func(text string) (err error) {
		l.limits.Signal, err = signals.ParseWarning(text)
		return err
	})
	watchFlags(flags, quantity.SizeWarning, "mem", "swap")
	watchFlags(flags, ioMaxWarner(), "io-max")
}

// hideDefaults removes the defaults from the flags' help, for a command in which an omitted
// flag changes nothing.
func hideDefaults(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) { flag.Usage, _, _ = strings.Cut(flag.Usage, " (default ") })
}

func parseOOMAction(text string) (api.OOMAction, error) {
	action := api.OOMAction(strings.ToLower(text))
	if !slices.Contains(limits.OOMActions(), action) {
		return "", errors.New("use continue, term or kill")
	}
	return action, nil
}

func parseSwap(text string) (uint64, error) {
	if quantity.IsUnlimited(text) {
		return api.UnlimitedSwap, nil
	}
	return quantity.ParseSize(text)
}

// parseCPUCount parses --cpus. If the value belongs to another flag, the error names that
// flag.
func parseCPUCount(text string) (uint64, error) {
	count, err := quantity.ParseCount(text)
	if err == nil {
		return count, nil
	}
	const wholeOnly = "--cpus takes a number of whole CPUs"
	percent, isShare := shareOfCPU(text)
	_, notList := cgroup.ParseCPUSet(text)
	switch isList := notList == nil && text != ""; {
	case isShare && isList:
		return 0, fmt.Errorf("%s; for a share of CPU time write --cpu-quota %d, and to name the CPUs write --cpuset %s", wholeOnly, percent, text)
	case isShare:
		return 0, fmt.Errorf("%s; for that share of CPU time, write --cpu-quota %d", wholeOnly, percent)
	case isList:
		return 0, fmt.Errorf("%s; to name the CPUs, write --cpuset %s", wholeOnly, text)
	}
	return 0, err
}

// shareOfCPU turns Docker's "0.5", Kubernetes' "500m" and systemd's "50%" into a percentage.
func shareOfCPU(text string) (percent int, ok bool) {
	number := strings.TrimRight(text, "m%")
	scale := map[string]float64{"": 100, "m": 0.1, "%": 1}[text[len(number):]]
	share, err := strconv.ParseFloat(strings.Replace(number, ",", ".", 1), 32)
	share *= scale
	return max(1, int(math.Round(share))), err == nil && share > 0 && share < math.MaxInt32 && strings.Trim(number, "0123456789.,") == ""
}

func parseCPUList(text string) (string, error) {
	_, err := cgroup.ParseCPUSet(text)
	return text, err
}

func parseGres(text string) (string, error) {
	_, err := gres.ParseRequest(text)
	return text, err
}

func parsePercent(text string) (uint64, error) {
	n, err := quantity.ParseCount(strings.TrimSuffix(text, "%"))
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole percentage; write 50 for half a CPU, or 200 for two", text)
	}
	return n, nil
}

// nameFlag is a string flag with a check. The checks refuse an empty value, which usually
// comes from an unset variable in a script and must not count as "not given".
func nameFlag(flags *pflag.FlagSet, target *string, name string, check func(string) error, usage string) {
	flags.Func(name, usage, func(text string) error {
		*target = text
		return check(text)
	})
}

// labelFlag is --name.
func labelFlag(flags *pflag.FlagSet, target *string) {
	nameFlag(flags, target, "name", checkLabel, "show and select it by `LABEL`, which is any text and need not be unique")
}

func checkLabel(text string) error {
	switch {
	case len(text) > api.MaxLabelBytes:
		return fmt.Errorf("a name has at most %d bytes; shorten it", api.MaxLabelBytes)
	case !utf8.ValidString(text):
		return errors.New("it is not UTF-8; give a name in that encoding")
	case strings.HasPrefix(text, "--"):
		return errors.New("it looks like a flag; give a name that does not start with \"--\"")
	}
	return checkNotEmpty(text)
}

func checkID(id string) error {
	_, _, err := api.SplitID(id)
	return err
}

func checkNotEmpty(text string) error {
	if text == "" {
		return fmt.Errorf("it is empty; give a value, or leave the flag out")
	}
	return nil
}
