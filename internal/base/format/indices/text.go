package indices

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
)

const example = "write one such as 0-99, 1,3,7 or 1-9:2"

// ParseArray reads a list of indices with an optional suffix %N, which limits how many
// jobs run at once. atOnce is N, or 0 if there is no suffix.
func ParseArray(text string) (set Set, atOnce int, err error) {
	list, limit, limited := strings.Cut(text, "%")
	if limited {
		if atOnce, err = strconv.Atoi(strings.TrimSpace(limit)); err != nil || atOnce < 1 {
			return Set{}, 0, fmt.Errorf("%.80q does not say how many may run at once; write a number from 1 after the %%, as in 0-99%%4", text)
		}
	}
	set, err = Parse(list)
	return set, atOnce, err
}

// Parse reads indices and ranges, which are separated by commas. A range may have a step, as in 1-9:2.
func Parse(list string) (Set, error) {
	// Ranges may overlap, and each takes time in proportion to its length. Bound their
	// total length, so that a long list of large ranges cannot keep the parser busy.
	room := 2 * (api.MaxArrayIndex + 1)
	var words []uint64
	for term := range strings.SplitSeq(list, ",") {
		first, last, step, err := parseRange(strings.TrimSpace(term))
		if err != nil {
			return Set{}, fmt.Errorf("%.80q is not a list of indices: %w", list, err)
		} else if room -= (last-first)/step + 1; room < 0 {
			return Set{}, fmt.Errorf("%.80q names too many indices twice; name each once", list)
		}
		words = append(words, make([]uint64, max(0, last/64+1-len(words)))...)
		for index := first; index <= last; index += step {
			if step == 1 && index%64 == 0 && index+63 <= last {
				words[index/64], index = math.MaxUint64, index+63
			} else {
				words[index/64] |= 1 << (index % 64)
			}
		}
	}
	return trimmed(0, words), nil
}

func parseRange(term string) (first, last, step int, err error) {
	span, stepText, stepped := strings.Cut(term, ":")
	from, to, ranged := strings.Cut(span, "-")
	if !ranged {
		to = from
	}
	var numbers [2]int
	for i, text := range []string{from, to} {
		number, err := strconv.ParseUint(strings.TrimSpace(text), 10, 31)
		if errors.Is(err, strconv.ErrRange) || number > api.MaxArrayIndex {
			return 0, 0, 0, fmt.Errorf("the highest index is %d; add an offset in the command", api.MaxArrayIndex)
		} else if err != nil || (stepped && !ranged) {
			return 0, 0, 0, errors.New(example)
		}
		numbers[i] = int(number)
	}
	if first, last, step = numbers[0], numbers[1], 1; first > last {
		return 0, 0, 0, fmt.Errorf("a range goes upward; write %d-%d", last, first)
	}
	if stepped {
		if step, err = strconv.Atoi(strings.TrimSpace(stepText)); err != nil || step < 1 || step > api.MaxArrayIndex {
			return 0, 0, 0, fmt.Errorf("a step is from 1 to %d; %s", api.MaxArrayIndex, example)
		}
	}
	return first, last, step, nil
}

// String writes the set in the form that Parse reads. The empty set gives "", which Parse refuses.
func (s Set) String() string {
	const leastStepped = 4 // Shorter runs read better as a list.
	var text []byte
	for first := s.firstFrom(0); first >= 0; {
		last, step := s.endOfRun(first), 1
		if second := s.firstFrom(first + 1); last == first && second >= 0 {
			for step = second - first; s.firstFrom(last+1) == last+step; {
				last += step
			}
			if (last-first)/step+1 < leastStepped {
				last, step = first, 1
			}
		}
		text = strconv.AppendInt(append(text, ','), int64(first), 10)
		if last > first {
			text = strconv.AppendInt(append(text, '-'), int64(last), 10)
		}
		if step > 1 {
			text = strconv.AppendInt(append(text, ':'), int64(step), 10)
		}
		first = s.firstFrom(last + 1)
	}
	return strings.TrimPrefix(string(text), ",")
}

// MarshalText implements encoding.TextMarshaler.
func (s Set) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Unlike Parse, it takes the empty set.
func (s *Set) UnmarshalText(text []byte) (err error) {
	if *s = (Set{}); len(text) > 0 {
		*s, err = Parse(string(text))
	}
	return err
}

// JobID returns the id of one job of an array.
func JobID(array string, index int) string { return array + "_" + strconv.Itoa(index) }

// SplitJobID is the reverse of JobID. ok is false if JobID cannot have made the id.
func SplitJobID(id string) (array string, index int, ok bool) {
	array, digits, _ := strings.Cut(id, "_")
	index, err := strconv.Atoi(digits)
	return array, index, err == nil && array != "" && index >= 0 && index <= api.MaxArrayIndex && JobID(array, index) == id
}
