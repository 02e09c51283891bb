package forms

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/base/format/indices"
)

// Slurm's clients accept only digits as a job id. So the jobs of a user's own manager, and
// the jobs of arrays, are mapped to separate ranges of numbers, from which the real id can
// be recovered. Scripts store these numbers, so the ranges must not change.
const (
	ownBase      = 1_000_000_000
	arrayJobBase = 2_000_000_000
	arrayStride  = api.MaxArrayIndex + 1
)

// NoIndex is the Index of a job that is in no array.
const NoIndex = -1

// An ID names a job, or one job of an array.
type ID struct {
	Number uint64
	Index  int
}

// IDOf converts one of stepmgr's job ids. ok is false for an id that a user has chosen,
// such as "build".
func IDOf(job string) (id ID, ok bool) {
	id.Index = NoIndex
	if array, index, inArray := indices.SplitJobID(job); inArray {
		job, id.Index = array, index
	}
	digits, own := strings.CutPrefix(job, "u")
	number, err := strconv.ParseUint(digits, 10, 64)
	if id.Number = number; own {
		id.Number += ownBase
	}
	return id, err == nil && number > 0 && number < ownBase && digits[0] != '0'
}

// Own reports whether the job is in the caller's own manager, and not in the system's.
func (id ID) Own() bool { return id.Number >= ownBase }

// Whole returns the id of the job's array, or of the job itself if it is in none.
func (id ID) Whole() ID { return ID{id.Number, NoIndex} }

// Native is the reverse of IDOf.
func (id ID) Native() string {
	if id.Own() {
		return "u" + ID{id.Number - ownBase, id.Index}.String()
	}
	return id.String()
}

// MainStep returns stepmgr's id for the job's main step. For an array, that names its pending jobs.
func (id ID) MainStep() string { return id.Native() + "." + api.MainStep }

// String writes "42" or "42_7".
func (id ID) String() string {
	number := strconv.FormatUint(id.Number, 10)
	if id.Index == NoIndex {
		return number
	}
	return indices.JobID(number, id.Index)
}

// Raw writes the id as a single number, even for a job of an array.
func (id ID) Raw() string {
	if id.Index == NoIndex {
		return id.String()
	}
	return strconv.FormatUint(arrayJobBase+id.Number*arrayStride+uint64(id.Index), 10)
}

// A Selector is an id as a user writes it: 42, 42_7, 42_[1-3], 42.0 or 42.batch.
type Selector struct {
	// Job has no index.
	Job ID
	// Indices is empty for a plain job, and for all the jobs of an array.
	Indices indices.Set
	Step    string
}

// ParseSelectors reads ids that are separated by commas or spaces.
func ParseSelectors(list string) (selectors []Selector, err error) {
	inBrackets := false
	for _, text := range strings.FieldsFunc(list, func(r rune) bool {
		inBrackets = r == '[' || (inBrackets && r != ']')
		return !inBrackets && (r == ',' || r == ' ' || r == '\n')
	}) {
		selector, err := ParseSelector(text)
		if err != nil {
			return nil, err
		}
		selectors = append(selectors, selector)
	}
	return selectors, nil
}

// ParseSelector reads one id. It also accepts what Raw writes, and an id such as "u7" from
// a user's own manager.
func ParseSelector(text string) (s Selector, err error) {
	job, step, hasStep := strings.Cut(text, ".")
	job, list, inArray := strings.Cut(job, "_")
	number, err := strconv.ParseUint(job, 10, 64)
	if id, isOwn := IDOf(job); isOwn && id.Own() {
		number, err = id.Number, nil
	}
	if number >= arrayJobBase && !inArray {
		number -= arrayJobBase
		number, s.Indices = number/arrayStride, indices.Of(int(number%arrayStride))
	} else if err == nil && inArray && list != "*" {
		s.Indices, _, err = indices.ParseArray(strings.TrimSuffix(strings.TrimPrefix(list, "["), "]"))
	}
	if err != nil || number%ownBase == 0 || number >= arrayJobBase || (hasStep && step == "") {
		return Selector{}, fmt.Errorf("%.80q is not a job id; write one such as 42, 42_7, 42_[1-3] or 42.0", text)
	}
	s.Job, s.Step = ID{number, NoIndex}, step
	return s, nil
}

// Single returns the id of the selected job if the selector names exactly one, and
// otherwise that of the whole array.
func (s Selector) Single() ID {
	if s.Indices.Len() == 1 {
		return ID{s.Job.Number, s.Indices.First()}
	}
	return s.Job
}

// Each lists the jobs that are named. A whole array counts as one.
func (s Selector) Each() []ID {
	if s.Indices.Empty() {
		return []ID{s.Job}
	}
	var ids []ID
	for index := range s.Indices.All() {
		ids = append(ids, ID{s.Job.Number, index})
	}
	return ids
}
