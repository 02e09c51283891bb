package api

import "time"

// An EventType says what happened.
type EventType string

// The types of event. A job's JobNew comes before the StepNew of any of its
// steps, and its JobFinished after their StepFinished.
const (
	EventJobNew       EventType = "JobNew"
	EventJobFinished  EventType = "JobFinished"
	EventStepNew      EventType = "StepNew"
	EventStepFinished EventType = "StepFinished"
	EventStepStuck    EventType = "StepStuck"
	EventOutOfMemory  EventType = "OutOfMemory"
	// EventMemoryPressure means that a step has begun to thrash at its memory
	// limit, or that a dry run would have killed it for that.
	EventMemoryPressure EventType = "MemoryPressure"
	// EventStepChanged means that a step was suspended, resumed or updated, or
	// began to end.
	EventStepChanged EventType = "StepChanged"
	// EventJobQueued means that a job, or several of an array, became pending. If one
	// ends without having started, it gets a JobFinished and no JobNew.
	EventJobQueued EventType = "JobQueued"
	// EventJobChanged means that a pending job was held, released or updated.
	EventJobChanged EventType = "JobChanged"
)

// An Event is something that happened to a job or step.
type Event struct {
	Type EventType `json:"event"`
	Time time.Time `json:"time"`
	// ID is the job's or the step's.
	ID string `json:"id"`
	// Record is the step, or the job's main step, as it was then.
	Record Record `json:"record"`
}
