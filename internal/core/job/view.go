package job

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/base/format/quantity"
	"github.com/stepmgr/stepmgr/internal/core/resources"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/oomd"
)

// A View is a step as queries see it. Nothing that it points to is ever changed.
type View struct {
	// The record lacks the clocks and counters, which change all the time. At and WithUsage
	// add them.
	StepState
	Phase Phase
	// Started says that the command was allowed to run. Answered says that the start's caller
	// has had its reply.
	Started, Answered bool
	// Warnings are those of its start.
	Warnings []string
	// JobHadSteps says that the job's usage is more than its main step's.
	JobHadSteps bool
	HeldBytes   uint64
	Detector    oomd.Detector

	jobClock Clock
	jobUsage *api.Usage
}

func (j *Job) view(s *step) View {
	v := View{
		StepState: s.StepState, Phase: s.phase, HeldBytes: s.heldBytes, Detector: s.detector,
		Started: !s.phase.Starting() && (s.phase != Done || s.Announced), Answered: s.start == nil,
		Warnings: s.warnings, JobHadSteps: j.hadSteps, jobClock: j.clock,
	}
	if s == j.main {
		v.jobUsage = new(j.usage)
	}
	if v.Record.State = s.state(); v.Record.State.Final() && !s.Announced {
		v.Record.State, v.Record.Ended = api.Completing, nil
	}
	return v
}

func (s *step) state() api.State {
	switch {
	case s.Record.Ended != nil:
		return s.Record.State
	case s.phase <= Running && s.frozen:
		return api.Suspended
	case s.phase <= Running:
		return api.Running
	case s.Record.Stuck != nil:
		return api.Stuck
	}
	return api.Completing
}

// At returns the record with the clocks read at now.
func (v View) At(now time.Duration) api.Record {
	r := v.Record
	if v.Phase >= Finished {
		return r
	}
	r.Usage.WallUSec = quantity.USec(v.Clock.Elapsed(now))
	if v.jobUsage != nil {
		if r.JobUsage = new(*v.jobUsage); !v.JobHadSteps {
			r.JobUsage = new(r.Usage)
		}
		r.JobUsage.WallUSec = quantity.USec(v.jobClock.Elapsed(now))
	}
	return r
}

// WithUsage returns the view with fresh counters, unless they are already final. anchors is
// the number of the job's anchors. They are in its slice, but are subtracted from its count
// of pids.
func (v View) WithUsage(readStep, readJob func() cgroup.Usage, anchors int) View {
	if !v.Counted {
		v.Record.Usage = withCounters(v.Record.Usage, readStep())
	}
	if v.jobUsage != nil && v.JobHadSteps && v.Phase < Finished {
		if v.jobUsage = new(withCounters(*v.jobUsage, readJob())); v.jobUsage.Pids != nil {
			v.jobUsage.Pids = new(*v.jobUsage.Pids - min(*v.jobUsage.Pids, uint64(anchors)))
		}
	}
	return v
}

func withCounters(usage api.Usage, read cgroup.Usage) api.Usage {
	return api.Usage{
		MemorySampledPeakBytes: usage.MemorySampledPeakBytes,
		CPUUSec:                read.CPUUSec,
		CPUUserUSec:            read.CPUUserUSec,
		CPUSystemUSec:          read.CPUSystemUSec,
		CPUThrottledUSec:       read.CPUThrottledUSec,
		MemoryBytes:            read.MemoryBytes,
		Pids:                   read.Pids,
		MemoryPeakBytes:        read.MemoryPeakBytes,
		SwapPeakBytes:          read.SwapPeakBytes,
		IOReadBytes:            read.IOReadBytes,
		IOWriteBytes:           read.IOWriteBytes,
		PidsPeak:               read.PidsPeak,
		CPUStallUSec:           read.CPUStallUSec,
		MemoryStallUSec:        read.MemoryStallUSec,
		IOStallUSec:            read.IOStallUSec,
	}
}

// finalUsage leaves out the current values, which an ended step does not have.
func finalUsage(usage api.Usage, read cgroup.Usage) api.Usage {
	read.MemoryBytes, read.Pids = nil, nil
	return withCounters(usage, read)
}

// Result returns a step's record with what the step adds to its tasks' environment.
func Result(record api.Record, warnings ...string) api.Result {
	result := api.Result{Record: record, Warnings: warnings, Stale: gres.Stale(record.GPUEnvironment)}
	result.Environment = append(slices.Clone(record.GPUEnvironment),
		"STEPMGR_JOB_ID="+record.Job, "STEPMGR_STEP_ID="+record.ID, "STEPMGR_ATTEMPT="+strconv.Itoa(max(1, record.Attempt)))
	if len(record.Pids) > 0 {
		result.Environment = append(result.Environment, TaskCountVariable+"="+strconv.Itoa(len(record.Pids)))
	}
	if array := record.Array; array != nil && array.Index != nil {
		result.Environment = append(result.Environment, "STEPMGR_ARRAY_ID="+array.ID, "STEPMGR_ARRAY_INDEX="+strconv.Itoa(*array.Index))
	} else if record.Submitted != nil {
		// A job of an array may have submitted this one, and passed on its own variables.
		result.Stale = append(slices.Clone(result.Stale), "STEPMGR_ARRAY_ID", "STEPMGR_ARRAY_INDEX")
	}
	return result
}

// TaskCountVariable tells each task how many its step has.
const TaskCountVariable = "STEPMGR_TASK_COUNT"

func (j *Job) holding(s *step) resources.Holding {
	return resources.Holding{
		Key: s.Record.Key, JobKey: s.JobKey, Name: s.name(), Owner: s.Record.UID, Requester: s.Requester, Began: s.Began,
		Limits: s.Own, Attempted: s.Attempted, Gres: s.Record.Gres,
		Booking: s.Booking, EndsBy: j.endsBy(s), Closed: s.phase != Running || j.suspender(s) != nil,
		StateBytes: j.stateBytes(s), Empty: s.phase >= Finished, Announced: s.Announced, InSlurm: j.traits.InSlurm,
	}
}

// endsBy returns the latest time at which a step will be sent SIGKILL, or 0 if that is
// unknown.
func (j *Job) endsBy(s *step) time.Duration {
	left, runs := j.timeLeft(s)
	switch {
	case s.KillAt != 0:
		return s.KillAt
	case s.Own.TimeUSec == nil || (!runs && !s.phase.Starting()):
		return 0
	}
	return j.now.Mono + left + quantity.Duration(j.inForce(s).GraceUSec)
}

// stateBytes estimates the size of a step's saved state from the parts that a user can make large.
func (j *Job) stateBytes(s *step) int {
	const fixed, perTask, perDevice = 4 << 10, 48, 320
	tasks := len(s.Tasks)
	if s.start != nil {
		tasks = s.start.Tasks
	}
	if s.Supervisor != nil {
		tasks = api.MaxTasks // An enclosed step can grow to that many tasks without asking the ledger again.
	}
	size := fixed + s.commandBytes + sizeInJSON(s.Record.Directory+s.Record.Output+s.Record.ErrorOutput+s.Record.Name) + perTask*tasks + perDevice*len(s.Record.Gres)
	for _, note := range s.Record.Notes {
		size += sizeInJSON(note) + len(`"",`)
	}
	for _, l := range []api.Limits{s.Own, j.main.Own} {
		size += 2 * (len(*cmp.Or(l.Gres, new(""))) + len(*cmp.Or(l.IOMax, new(""))))
	}
	return size
}

// These bound the text that one step adds to the state and the history.
const (
	MaxRecordedCommandBytes = 32 << 10
	maxErrorBytes           = 2 << 10
	maxPathBytes            = 4 << 10
)

// RecordedCommand truncates a command so that it takes about room bytes in JSON.
func RecordedCommand(command []api.Text, room int) (recorded []string) {
	for _, arg := range command {
		text := cutText(string(arg[:min(len(arg), room+utf8.UTFMax)]), room)
		if recorded, room = append(recorded, text), room-sizeInJSON(text)-len(`"",`); room < 0 {
			if len(recorded) < len(command) && !strings.HasSuffix(text, "…") {
				recorded = append(recorded, "…")
			}
			break
		}
	}
	return recorded
}

// cutText returns valid UTF-8 that takes at most room bytes in JSON. If it had to truncate
// the text, it appends "…".
func cutText(text string, room int) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	for at, r := range text {
		if room -= runeInJSON(r); room < 0 {
			return text[:at] + "…"
		}
	}
	return text
}

func sizeInJSON(text string) (size int) {
	for _, r := range text {
		size += runeInJSON(r)
	}
	return size
}

func runeInJSON(r rune) int {
	switch {
	case r == '"' || r == '\\' || r == '\n' || r == '\t':
		return len(`\n`)
	case r < ' ' || r == '\u2028' || r == '\u2029':
		return len(`\u0000`)
	}
	return utf8.RuneLen(r)
}
