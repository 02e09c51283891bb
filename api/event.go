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
	// EventJobQueued means that a job, or several jobs of an array, became pending. A job
	// that ends without having started gets a JobFinished event, but no JobNew.
	EventJobQueued EventType = "JobQueued"
	// EventJobChanged means that a pending job was held, released or updated.
	EventJobChanged EventType = "JobChanged"
)

// An Event is something that happened to a job or step.
type Event struct {
	Type EventType `json:"event"`
	Time time.Time `json:"time"`
	// ID is the id of the job or step that the event is about.
	ID string `json:"id"`
	// Record describes the step at the time of the event. For a job's event, it describes the
	// main step.
	Record Record `json:"record"`
}
