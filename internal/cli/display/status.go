package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/base/format/safetext"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
	"github.com/stepmgr/stepmgr/internal/explain"
)

// Status prints one record in full, and a job's steps below it.
func (s *Screen) Status(r api.Record) error {
	var out strings.Builder
	title := s.paint(stateStyle(r.State), "●") + " " + s.paint(bold, r.ID)
	if len(r.Command) > 0 {
		title += " - " + commandOf(r)
	}
	out.WriteString(title + "\n")
	line := func(label, text string) {
		if text != "" {
			fmt.Fprintf(&out, "%11s: %s\n", label, text)
		}
	}
	state := s.paint(stateStyle(r.State), string(r.State))
	if exit := explain.Exit(r); exit != "" {
		state += " (" + exit + ")"
	}
	if r.WholeArray() {
		state = s.paint(stateStyle(r.State), string(r.State)) + " (" + explain.Counts(r.Array.States) + ")"
	}
	line("State", state)
	if r.Pending != nil {
		line("Waiting", explain.Waiting(r, s.User))
		line("Expected", optionalMoment(r.Pending.ExpectedStart))
	}
	if r.OOM != nil && r.OOM.Kills > 0 {
		line("Note", explain.OOM(r))
	}
	for _, news := range explain.News(r) {
		if !r.WholeArray() { // For an array, the counts above say the same.
			line("Note", news)
		}
	}
	line("Name", safetext.Line(r.Name))
	line("Notes", safetext.Command(r.Notes))
	line("Owner", s.User(r.UID))
	line("Array", arrayOf(r))
	if r.Attempt > 1 {
		line("Attempt", positive(r.Attempt))
	}
	if r.Priority != 0 {
		line("Priority", strconv.Itoa(r.Priority))
	}
	line("Submitted", optionalMoment(r.Submitted))
	if !r.NeverRan() {
		line("Started", optionalMoment(&r.Started))
	}
	line("Ended", optionalMoment(r.Ended))
	line("Directory", safetext.Line(r.Directory))
	line("Output", safetext.Line(r.Output))
	line("Errors", safetext.Line(r.ErrorOutput))
	u, l := explain.Usage(r), r.Limits
	line("Time", details(duration(u.WallUSec), "limit", duration(l.TimeUSec)))
	line("CPU", details(duration(u.CPUUSec), "user", duration(u.CPUUserUSec), "system", duration(u.CPUSystemUSec),
		"quota", number(l.CPUQuotaPercent, "%"), "throttled", duration(nonZero(u.CPUThrottledUSec)), "CPUs", cpusOf(l)))
	line("Memory", details(size(u.MemoryBytes), "peak", size(u.MemoryPeakBytes),
		"sampled peak without cache", size(u.MemorySampledPeakBytes), "limit", size(l.MemoryBytes)))
	line("Swap", details(blank, "peak", size(nonZero(u.SwapPeakBytes)), "limit", size(l.SwapBytes)))
	line("Tasks", details(number(u.Pids, ""), "peak", number(u.PidsPeak, ""), "limit", number(l.Pids, "")))
	line("IO", details(blank, "read", size(nonZero(u.IOReadBytes)), "written", size(nonZero(u.IOWriteBytes)), "limit", text(l.IOMax)))
	for _, resource := range r.Gres {
		line("Gres", strings.TrimSuffix(fmt.Sprintf("%s:%d %s", gres.Kind(resource.Name, resource.Type), resource.Count, devicePaths(resource)), " "+blank))
	}
	if len(r.Gres) == 0 && l.Gres != nil && *l.Gres != "" {
		line("Gres", details(blank, "requested", safetext.Line(*l.Gres)))
	}
	line("Signal", explain.WarningSignal(l))
	line("On OOM", onOOM(l))
	line("Contained", containment(l))
	line("Stalled", details(blank, "on CPU", duration(nonZero(u.CPUStallUSec)), "on memory", duration(nonZero(u.MemoryStallUSec)), "on IO", duration(nonZero(u.IOStallUSec))))
	line("Unenforced", s.paint(yellow, strings.Join(r.Unenforced, ", ")))
	if r.Unit != nil {
		line("Unit", *r.Unit)
	}
	if r.Cgroup != "" {
		line("CGroup", fmt.Sprintf("%s (%s, %s)", safetext.Line(r.Cgroup), r.Mode, r.Placement))
	}
	if len(r.Steps) > 1 {
		out.WriteString("\n" + s.steps(r.Steps, true, "  "))
	}
	return s.print(out.String())
}

// cpusOf lists a job's CPUs. If it has none yet, it says how many the job has asked for.
func cpusOf(l api.Limits) string {
	if l.CPUSet == nil && l.CPUs != nil {
		return number(l.CPUs, " requested")
	}
	return text(l.CPUSet)
}

func arrayOf(r api.Record) string {
	switch {
	case r.Array == nil:
		return ""
	case r.Array.Index != nil:
		return fmt.Sprintf("%s (index: %d)", r.Array.ID, *r.Array.Index)
	}
	return fmt.Sprintf("%s (%s)", explain.JobsOf(r.Array.ID, r.Array.Indices), quantity.FormatCount(r.Array.Count, "job"))
}

// containment names the flags in force that keep a job's files and processes together.
func containment(l api.Limits) string {
	var flags []string
	if limits.On(l.Contain) {
		flags = append(flags, limits.ContainFlag)
	}
	if l.PrivateTmpBytes != nil {
		flags = append(flags, limits.PrivateTmpFlag+"="+size(l.PrivateTmpBytes))
	} else if limits.On(l.PrivateTmp) {
		flags = append(flags, limits.PrivateTmpFlag)
	}
	if limits.On(l.Delegate) {
		flags = append(flags, limits.DelegateFlag)
	}
	return strings.Join(flags, ", ")
}

// onOOM names the action on an OOM kill. It returns "" for the default, which is to let the
// step continue.
func onOOM(l api.Limits) string {
	switch {
	case limits.KillsStep(l):
		return string(api.OOMKill)
	case limits.TermsStep(l):
		return string(api.OOMTerm)
	}
	return ""
}

func optionalMoment(t *time.Time) string {
	if t == nil || t.IsZero() {
		return ""
	}
	return moment(*t)
}

// details writes "value (label: value, …)" from pairs, leaving out all that is blank.
func details(value string, pairs ...string) string {
	var known []string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != blank {
			known = append(known, pairs[i]+": "+pairs[i+1])
		}
	}
	switch rest := strings.Join(known, ", "); {
	case value == blank:
		return rest
	case rest == "":
		return value
	default:
		return value + " (" + rest + ")"
	}
}

func moment(t time.Time) string { return t.Local().Format("Mon 2006-01-02 15:04:05 MST") }

func number(n *uint64, unit string) string {
	if n == nil {
		return blank
	}
	return fmt.Sprintf("%d%s", *n, unit)
}

func text(value *string) string {
	if value == nil {
		return blank
	}
	return *value
}

func nonZero(n *uint64) *uint64 {
	if n != nil && *n == 0 {
		return nil
	}
	return n
}
