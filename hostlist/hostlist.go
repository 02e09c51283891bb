// Package hostlist reads Slurm's notation for many similar names, such as
// "node[01-04,9],login" or "/dev/nvidia[0-3]".
package hostlist

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A span is a range of numbers, padded with zeros to a width.
type span struct {
	first, last uint64
	width       int
}

func (s span) format(n uint64) string { return fmt.Sprintf("%0*d", s.width, n) }

// A part is literal text and the bracket that follows it, if any.
type part struct {
	text  string
	spans []span
}

// A pattern is one item of a list.
type pattern []part

// Expand returns every name in the list, in order. If there are more than limit, it fails
// without generating them.
func Expand(list string, limit int) ([]string, error) {
	patterns, err := parse(list)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, p := range patterns {
		if p.size() > float64(limit-len(names)) {
			return nil, fmt.Errorf("%.80q stands for more than %d names; check its ranges", list, limit)
		}
		names = append(names, p.expand()...)
	}
	return names, nil
}

// Contains reports whether name is in the list. It does not expand the list, so the list
// may be of any size.
func Contains(list, name string) (bool, error) {
	patterns, err := parse(list)
	return slices.ContainsFunc(patterns, func(p pattern) bool { return p.matches(name) }), err
}

func parse(list string) ([]pattern, error) {
	var patterns []pattern
	var current pattern
	for rest := list; ; {
		at := strings.IndexAny(rest, "[],")
		if at < 0 {
			at = len(rest)
		}
		next, delimiter := part{text: rest[:at]}, rest[at:min(at+1, len(rest))]
		rest = rest[at+len(delimiter):]
		if delimiter == "]" || (delimiter == "[" && !strings.Contains(rest, "]")) {
			return nil, fmt.Errorf("the brackets of %.80q do not pair up; write a range as in [0-3,8]", list)
		} else if delimiter == "[" {
			var inside string
			var err error
			inside, rest, _ = strings.Cut(rest, "]")
			if next.spans, err = parseSpans(inside); err != nil {
				return nil, fmt.Errorf("in %.80q: %w", list, err)
			}
			current = append(current, next)
			continue
		}
		if len(current) > 0 || next.text != "" {
			patterns, current = append(patterns, append(current, next)), nil
		}
		if delimiter == "" {
			return patterns, nil
		}
	}
}

func parseSpans(inside string) ([]span, error) {
	var spans []span
	for item := range strings.SplitSeq(inside, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		from, to = strings.TrimSpace(from), strings.TrimSpace(to)
		first, errFirst := strconv.ParseUint(from, 10, 63)
		last, errLast := strconv.ParseUint(to, 10, 63)
		if errFirst != nil || errLast != nil || len(from) > maxDigits {
			return nil, fmt.Errorf("%.40q is neither a number nor a range; write one as in [0-3,8]", item)
		} else if first > last {
			return nil, fmt.Errorf("the range %.40q runs backwards; write %d-%d", item, last, first)
		}
		spans = append(spans, span{first, last, len(from)})
	}
	return spans, nil
}

const maxDigits = 19

// size counts the pattern's names. It returns a float, so that the product cannot overflow.
func (p pattern) size() float64 {
	size := 1.0
	for _, part := range p {
		choices := 0.0
		for _, s := range part.spans {
			choices += float64(s.last-s.first) + 1
		}
		size *= max(choices, 1)
	}
	return size
}

func (p pattern) expand() []string {
	names := []string{""}
	for _, part := range p {
		var longer []string
		for _, name := range names {
			if part.spans == nil {
				longer = append(longer, name+part.text)
			}
			for _, s := range part.spans {
				for n := s.first; n <= s.last; n++ {
					longer = append(longer, name+part.text+s.format(n))
				}
			}
		}
		names = longer
	}
	return names
}

// matches reports whether the pattern yields a name. It tracks all ways to split the name
// at once, because backtracking would take exponential time with adjacent brackets.
func (p pattern) matches(name string) bool {
	rests := map[string]bool{name: true}
	for _, part := range p {
		shorter := map[string]bool{}
		for rest := range rests {
			rest, ok := strings.CutPrefix(rest, part.text)
			if ok && part.spans == nil {
				shorter[rest] = true
			}
			for digits := 1; ok && digits <= min(len(rest), maxDigits); digits++ {
				if part.holds(rest[:digits]) {
					shorter[rest[digits:]] = true
				}
			}
		}
		rests = shorter
	}
	return rests[""]
}

func (p part) holds(digits string) bool {
	n, err := strconv.ParseUint(digits, 10, 63)
	return err == nil && slices.ContainsFunc(p.spans, func(s span) bool {
		return s.first <= n && n <= s.last && s.format(n) == digits
	})
}
