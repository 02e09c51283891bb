package commands

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
)

// scheduleFlags are --begin and --priority, of submit and update.
type scheduleFlags struct {
	begin    *time.Time
	priority *int
}

func (s *scheduleFlags) register(flags *pflag.FlagSet) {
	optionalFlag(flags, &s.begin, "begin", func(text string) (time.Time, error) { return parseBegin(text, time.Now()) },
		"start no earlier than `TIME`, such as +2h, 22:00, tomorrow or \"2026-01-05 10:00\"")
	optionalFlag(flags, &s.priority, "priority", parsePriority, "go before pending jobs with a lower `N`; it is 0 unless given, and only root may go above 0")
	watchFlags(flags, beginWarning, "begin")
}

func parsePriority(text string) (int, error) {
	priority, err := strconv.Atoi(text)
	if err != nil || priority < -api.MaxPriority || priority > api.MaxPriority {
		return 0, fmt.Errorf("a priority is a whole number from %d to %d, and a higher one goes first", -api.MaxPriority, api.MaxPriority)
	}
	return priority, nil
}

// parseBegin accepts the same forms as --since, but reads them as future times. A duration
// counts from now, and a time of day means its next occurrence.
func parseBegin(text string, now time.Time) (time.Time, error) {
	trimmed := strings.TrimSpace(text)
	lower := strings.ToLower(trimmed)
	for _, lead := range []string{"now+", "now +", "+", "in "} {
		if strings.HasPrefix(lower, lead) {
			ahead, err := quantity.ParseDuration(strings.TrimSpace(trimmed[len(lead):]))
			return now.Add(ahead), err
		}
	}
	if ahead, err := quantity.ParseDuration(trimmed); err == nil {
		return now.Add(ahead), nil
	}
	tomorrow := time.Date(now.Year(), now.Month(), now.Day()+1, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
	if clock, found := strings.CutPrefix(lower, "tomorrow"); found {
		trimmed = tomorrow + clock
	}
	period, err := quantity.ParsePeriod(trimmed, now)
	if hour, _, found := strings.Cut(trimmed, ":"); err == nil && found && len(hour) <= 2 && period.First.Before(now) {
		period, err = quantity.ParsePeriod(tomorrow+" "+trimmed, now)
	}
	if err != nil && !strings.ContainsAny(trimmed, ":-/@") {
		// Replace ParsePeriod's error, whose advice is about times in the past.
		err = fmt.Errorf(`%.80q is not a time; write a duration from now (+2h), a time of day (22:00), tomorrow, or a date ("2026-01-05 10:00")`, text)
	}
	return period.First, err
}

func beginWarning(text string) string {
	now := time.Now()
	if begin, err := parseBegin(text, now); err == nil && begin.Before(now.Add(-time.Minute)) {
		return formatMoment(begin) + " has passed, so the job may start at once"
	}
	return periodWarning(strings.TrimPrefix(strings.TrimPrefix(text, "now"), "+"))
}
