package queue

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
	"github.com/stepmgr/stepmgr/internal/core/resources"
)

// A Submission is one job, or an array. The spool stores it as JSON, so the zero value of
// any new field must be right for the files of earlier releases.
type Submission struct {
	ID string `json:"id"`
	// Key is the request's key. The key of each attempt is derived from it.
	Key string `json:"key"`
	// Serial orders the submissions by age.
	Serial uint64 `json:"serial"`
	Owner  uint32 `json:"owner"`
	// These fields are only for the records. The shell stores the whole command separately.
	Name      string    `json:"name,omitempty"`
	Notes     []string  `json:"notes,omitempty"`
	Command   []string  `json:"command"`
	Directory string    `json:"directory,omitempty"`
	Submitted time.Time `json:"submitted"`
	Tasks     int       `json:"tasks,omitempty"`
	// Bytes is the size that counts against Rules.MaxBytes.
	Bytes uint64 `json:"bytes"`

	// Without IsArray, the only job has the index 0. AtOnce bounds how many jobs run at once,
	// and 0 means no bound.
	IsArray bool `json:"is_array,omitempty"`
	AtOnce  int  `json:"at_once,omitempty"`

	// MostPriority is the highest priority that the owner may choose.
	Priority     int          `json:"priority,omitempty"`
	MostPriority int          `json:"most_priority,omitempty"`
	Begin        time.Time    `json:"begin,omitzero"`
	After        []Dependency `json:"after,omitempty"`
	Retry        int          `json:"retry,omitempty"`
	RetryMemory  float64      `json:"retry_memory,omitempty"`

	// Parts partition the jobs. All jobs that have the same terms are in one part.
	Parts []*Part `json:"parts"`
	// Turn is the owner's turn as of the submission's latest start.
	Turn       Turn      `json:"turn,omitzero"`
	FirstStart time.Time `json:"first_start,omitzero"`
	LastEnd    time.Time `json:"last_end,omitzero"`
	// Round counts the times that it was requeued after all its jobs had ended.
	Round int `json:"round,omitempty"`

	// Attached is set for a request that waits with its caller, and is never saved.
	Attached *Attached `json:"-"`

	// counted says that the submission is included in its owner's count of unfinished
	// submissions.
	counted bool
	// setback is set while its starts fail.
	setback *setback
}

// Attached describes a start that stays in the queue only for as long as its caller waits.
type Attached struct {
	Detached bool
	// The rest is for a step of a live job. Parent is as in resources.Booking.
	JobKey, Parent string
	Request        resources.Request
	JobGraceUSec   *uint64
}

// A Part is the jobs of a submission that have the same terms.
type Part struct {
	Indices indices.Set `json:"indices"`
	Terms
}

// A Stage is how far a job has got.
type Stage string

// The stages.
const (
	Pending Stage = "pending"
	// Started is saved before the job may run, so that no crash can make it run twice.
	Started Stage = "started"
	Ended   Stage = "ended"
)

// A Sequel says what is to happen to a started job once its current attempt has ended.
type Sequel string

// The sequels. Both cancel the current attempt.
const (
	ThenCancel  Sequel = "cancel"
	ThenRequeue Sequel = "requeue"
)

// Terms are all that can differ between the jobs of an array.
type Terms struct {
	Stage   Stage `json:"stage"`
	Attempt int   `json:"attempt"`
	// Retries counts the retries that the job has used since it was submitted or requeued.
	Retries int    `json:"retries,omitempty"`
	Limits  Limits `json:"limits"`
	// By is the user who has asked for Held or Then.
	Held bool   `json:"held,omitempty"`
	Then Sequel `json:"then,omitempty"`
	By   uint32 `json:"by,omitempty"`
	// Run is the Queue.Run in which it was started.
	Run string `json:"run,omitempty"`
	// OnTime says that the job has passed a waiting job only because its time limit is short
	// enough.
	OnTime bool `json:"on_time,omitempty"`
	// State and Status say how it has ended.
	State  api.State `json:"state,omitempty"`
	Status int       `json:"status,omitempty"`
}

// Limits are a request's limits as interned JSON, so that they can be compared with ==, and
// equal requests share the memory.
type Limits struct{ text unique.Handle[string] }

// LimitsOf is the reverse of Get.
func LimitsOf(asked api.Limits) Limits {
	text, _ := json.Marshal(asked) // Limits have only numbers and text, so this cannot fail.
	return Limits{unique.Make(string(text))}
}

// Get returns the limits as they were asked for.
func (l Limits) Get() (asked api.Limits) {
	_ = json.Unmarshal([]byte(l.text.Value()), &asked) // LimitsOf has written it.
	return asked
}

// MarshalJSON implements json.Marshaler.
func (l Limits) MarshalJSON() ([]byte, error) { return []byte(l.text.Value()), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (l *Limits) UnmarshalJSON(text []byte) error {
	var asked api.Limits
	err := json.Unmarshal(text, &asked)
	*l = LimitsOf(asked)
	return err
}

// Whole reports whether a submission that was read from a file has all that it needs.
func (s *Submission) Whole() bool {
	return s.ID != "" && s.Key != "" && len(s.Parts) > 0 && !slices.ContainsFunc(s.Parts, func(p *Part) bool {
		return p == nil || p.Indices.Empty() || p.Limits == (Limits{}) || !slices.Contains([]Stage{Pending, Started, Ended}, p.Stage)
	})
}

func (s *Submission) isStep() bool { return s.Attached != nil && s.Attached.JobKey != "" }

func (s *Submission) line() line {
	if s.Attached != nil {
		return line{s.Attached.JobKey, s.Owner}
	}
	return line{owner: s.Owner}
}

func (s *Submission) finished() bool {
	return !slices.ContainsFunc(s.Parts, func(p *Part) bool { return p.Stage != Ended })
}

func (s *Submission) all() (all indices.Set) {
	for _, p := range s.Parts {
		all = all.Union(p.Indices)
	}
	return all
}

func (s *Submission) count(stage Stage) (count int) {
	for _, p := range s.Parts {
		if p.Stage == stage {
			count += p.Indices.Len()
		}
	}
	return count
}

// partOf returns the part that has an index, or nil.
func (s *Submission) partOf(index int) *Part {
	if at := slices.IndexFunc(s.Parts, func(p *Part) bool { return p.Indices.Has(index) }); at >= 0 {
		return s.Parts[at]
	}
	return nil
}

// within returns copies of the parts, restricted to the jobs of a set.
func (s *Submission) within(set indices.Set) (parts []*Part) {
	for _, p := range s.Parts {
		if common := p.Indices.Intersect(set); !common.Empty() {
			parts = append(parts, &Part{common, p.Terms})
		}
	}
	return parts
}

// put gives jobs new terms. It does not modify the old parts, because callers may still be
// iterating over them.
func (s *Submission) put(set indices.Set, terms Terms) *Part {
	merged := &Part{set, terms}
	parts := []*Part{merged}
	for _, p := range s.Parts {
		if p.Terms == terms {
			merged.Indices = merged.Indices.Union(p.Indices)
		} else if p.Indices.Intersect(set).Empty() {
			parts = append(parts, p)
		} else if rest := p.Indices.Minus(set); !rest.Empty() {
			parts = append(parts, &Part{rest, p.Terms})
		}
	}
	slices.SortFunc(parts, func(a, b *Part) int { return a.Indices.First() - b.Indices.First() })
	s.Parts = parts
	return &Part{set, terms}
}

// everyJob stands for all the jobs of a submission, in place of an index.
const everyJob = -1

// finalState returns the final state of a job, or "" if it has not ended. For everyJob it
// returns the state of highest precedence, once all jobs have ended.
func (s *Submission) finalState(index int) api.State {
	if index != everyJob {
		return cmp.Or(s.partOf(index), new(Part)).State
	} else if !s.finished() {
		return ""
	}
	states := api.States()
	return slices.MinFunc(s.Parts, func(a, b *Part) int { return slices.Index(states, a.State) - slices.Index(states, b.State) }).State
}

func (s *Submission) jobID(index int) string {
	if s.IsArray {
		return indices.JobID(s.ID, index)
	}
	return s.ID
}

// keySeparator follows the request's key in the keys that are derived from it. A request's
// key never contains it.
const keySeparator = "-"

func (s *Submission) attemptKey(index, attempt int) string {
	return KeyOfOther(s.Key, index, attempt)
}

// KeyOfOther returns the key of one attempt of one job, from any key of the same submission.
func KeyOfOther(key string, index, attempt int) string {
	request, _ := RequestKey(key)
	return request + keySeparator + strconv.Itoa(index) + keySeparator + strconv.Itoa(attempt)
}

func (s *Submission) arrayKey() string {
	return s.Key + keySeparator + "all" + keySeparator + strconv.Itoa(s.Round)
}

// stepKey is the key that a job will have once it runs. An attached job keeps its request's
// key, so that a repeated request finds the same step.
func (s *Submission) stepKey(index, attempt int) string {
	if s.Attached != nil {
		return s.Key
	}
	return s.attemptKey(index, attempt)
}

// RequestKey returns the key of the request from which a key was derived. made is false if
// the key is not a derived one.
func RequestKey(key string) (request string, made bool) {
	request, _, made = strings.Cut(key, keySeparator)
	return request, made
}
