package bus

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/signals"
)

// An option is one key of a method's a{sv}.
type option struct {
	signature string
	set       func(dbus.Variant) error
}

type options map[string]option

// checked makes an option that can refuse its value.
func checked[T any](set func(T) error) option {
	var zero T
	return option{dbus.SignatureOf(zero).String(), func(v dbus.Variant) error { return set(v.Value().(T)) }}
}

func typed[T any](set func(T)) option {
	return checked(func(value T) error {
		set(value)
		return nil
	})
}

func into[T any](field *T) option { return typed(func(value T) { *field = value }) }

func given[T any](field **T) option { return typed(func(value T) { *field = &value }) }

// ceiling makes an option for a limit. It accepts systemd's value for "no limit",
// MaxUint64, as well as 0.
func ceiling(field **uint64) option {
	return typed(func(value uint64) {
		if value == math.MaxUint64 {
			value = 0
		}
		*field = &value
	})
}

func pathOption(field *api.Text) option { return typed(func(path string) { *field = api.Text(path) }) }

func warningOption(field **api.Warning) option {
	return checked(func(text string) (err error) {
		*field, err = signals.ParseWarning(text)
		return err
	})
}

// read applies the options in a call's last argument. An unknown key or a wrong type is an error.
func (o options) read(c *call) error {
	values, _ := c.args[len(c.args)-1].(map[string]dbus.Variant)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		known, ok := o[key]
		if !ok && len(o) == 0 {
			return api.Errorf(api.InvalidArgument, "unknown option %.80q; this method has none", key)
		} else if !ok {
			return api.Errorf(api.InvalidArgument, "unknown option %.80q; use one of %s", key, strings.Join(slices.Sorted(maps.Keys(o)), ", "))
		} else if got := values[key].Signature().String(); got != known.signature {
			return api.Errorf(api.InvalidArgument, "option %s has the type %q, not %.80q", key, known.signature, got)
		} else if err := known.set(values[key]); err != nil {
			return api.Errorf(api.InvalidArgument, "option %s: %v", key, err)
		}
	}
	return nil
}

func (o options) and(more options) options {
	maps.Copy(o, more)
	return o
}

func limitOptions(l *api.Limits, bestEffort *bool) options {
	return options{
		"MemoryMax":          ceiling(&l.MemoryBytes),
		"MemorySwapMax":      given(&l.SwapBytes),
		"CPUs":               ceiling(&l.CPUs),
		"IOMax":              given(&l.IOMax),
		"Gres":               given(&l.Gres),
		"AllowedCPUs":        given(&l.CPUSet),
		"CPUQuotaPercent":    ceiling(&l.CPUQuotaPercent),
		"TasksMax":           ceiling(&l.Pids),
		"TimeLimitUSec":      ceiling(&l.TimeUSec),
		"GraceUSec":          given(&l.GraceUSec),
		"StuckAfterUSec":     given(&l.StuckAfterUSec),
		"WaitStragglersUSec": given(&l.WaitStragglersUSec),
		"OOMKillStep":        given(&l.OOMKillStep),
		"OnOOM":              typed(func(action string) { l.OnOOM = new(api.OOMAction(action)) }),
		"TimeLimitSignal":    warningOption(&l.Signal),
		"PrivateTmp":         given(&l.PrivateTmp),
		"PrivateTmpMax":      ceiling(&l.PrivateTmpBytes),
		"Delegate":           given(&l.Delegate),
		"Contain":            given(&l.Contain),
		"BestEffort":         into(bestEffort),
	}
}

func jobOptions(spec *api.JobSpec) options {
	return limitOptions(&spec.Limits, &spec.BestEffort).and(options{
		"Owner": into(&spec.Owner),
		"Key":   into(&spec.Key),
		"Label": into(&spec.Label),
	})
}

func stepOptions(spec *api.StepSpec) options {
	return commandOptions(spec).and(options{"Name": into(&spec.Name), "Patterns": into(&spec.Patterns)})
}

// commandOptions are those that StartStep and Submit share.
func commandOptions(spec *api.StepSpec) options {
	return limitOptions(&spec.Limits, &spec.BestEffort).and(options{
		"Label":            into(&spec.Label),
		"Notes":            into(&spec.Notes),
		"BestEffortFor":    into(&spec.BestEffortFor),
		"Key":              into(&spec.Key),
		"Tasks":            typed(func(n uint32) { spec.Tasks = int(n) }),
		"Environment":      typed(func(env []string) { spec.Environment = api.Texts(env...) }),
		"WorkingDirectory": pathOption(&spec.Directory),
		"StandardOutput":   pathOption(&spec.Stdout),
		"StandardError":    pathOption(&spec.Stderr),
		"UMask":            given(&spec.Umask),
	})
}

type cancelSettings struct {
	graceUSec *uint64
	noBlock   bool
}

func (s cancelSettings) grace() *time.Duration {
	if s.graceUSec == nil {
		return nil
	}
	return new(quantity.Duration(s.graceUSec))
}

func cancelOptions(settings *cancelSettings) options {
	return options{"GraceUSec": given(&settings.graceUSec), "NoBlock": into(&settings.noBlock)}
}
