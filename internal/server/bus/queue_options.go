package bus

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

func submitOptions(s *api.Submission) options {
	return commandOptions(&s.Step).and(options{
		"Array":              into(&s.Array),
		"After":              into(&s.After),
		"AfterOK":            into(&s.AfterOK),
		"AfterFail":          into(&s.AfterFail),
		"AfterStart":         into(&s.AfterStart),
		"BeginUSec":          instant(func(at time.Time) { s.Begin = at }),
		"Hold":               into(&s.Hold),
		"Priority":           typed(func(priority int32) { s.Priority = int(priority) }),
		"Retry":              typed(func(times uint32) { s.Retry = int(times) }),
		"RetryMemoryPercent": typed(func(percent uint32) { s.RetryMemory = float64(percent) / 100 }),
	})
}

func updateOptions(change *api.Amendment, bestEffort *bool) options {
	return limitOptions(&change.Limits, bestEffort).and(options{
		"Priority":  typed(func(priority int32) { change.Priority = new(int(priority)) }),
		"BeginUSec": instant(func(at time.Time) { change.Begin = &at }),
	})
}

func requeueOptions(filter *api.Filter, limits *api.Limits) options {
	o := limitOptions(limits, nil)
	delete(o, "BestEffort") // A job keeps what it was submitted with.
	return o.and(options{
		"Label":     into(&filter.Name),
		"UID":       given(&filter.UID),
		"States":    statesOption(&filter.States),
		"SinceUSec": instant(func(at time.Time) { filter.Since = at }),
		"UntilUSec": instant(func(at time.Time) { filter.Until = at }),
	})
}

func listPendingOptions(filter *api.Filter) options {
	return options{"Job": into(&filter.Job), "Label": into(&filter.Name), "UID": given(&filter.UID)}
}

// instant makes an option for a time, in microseconds since the epoch. 0 gives the zero time.
func instant(set func(time.Time)) option {
	return checked(func(usec uint64) error {
		// Times are saved as JSON, which allows only four digits for the year.
		latest := time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)
		switch {
		case usec > uint64(latest.UnixMicro()):
			return errors.New("that is thousands of years from now; give microseconds since the epoch, or 0 for none")
		case usec == 0:
			set(time.Time{})
		default:
			set(time.UnixMicro(int64(usec)))
		}
		return nil
	})
}

func statesOption(states *[]api.State) option {
	return checked(func(names []string) error {
		for _, name := range names {
			if !slices.Contains(api.States(), api.State(name)) {
				return fmt.Errorf("%.80q is not a state; use one of %s", name, api.States())
			}
			*states = append(*states, api.State(name))
		}
		return nil
	})
}
