// Package indices holds sets of a job array's indices. It parses and prints them in the
// form that users write, such as "0-99,120".
package indices

import (
	"iter"
	"math/bits"
	"slices"
)

// A Set is a set of indices. It is stored as a bitmap, so that even a large array costs
// little time and memory. A Set is immutable, and its zero value is empty.
type Set struct {
	// words[0] is word number base of the bitmap. The first and the last word are never 0.
	base  int
	words []uint64
}

// Of returns the set of one index.
func Of(index int) Set { return Set{index / 64, []uint64{1 << (index % 64)}} }

func trimmed(base int, words []uint64) Set {
	for len(words) > 0 && words[len(words)-1] == 0 {
		words = words[:len(words)-1]
	}
	first := slices.IndexFunc(words, func(word uint64) bool { return word != 0 })
	if first < 0 {
		return Set{}
	}
	return Set{base + first, slices.Clone(words[first:])}
}

func (s Set) word(number int) uint64 {
	if number < s.base || number >= s.end() {
		return 0
	}
	return s.words[number-s.base]
}

func (s Set) end() int { return s.base + len(s.words) }

func combine(a, b Set, from, to int, op func(a, b uint64) uint64) Set {
	words := make([]uint64, max(0, to-from))
	for i := range words {
		words[i] = op(a.word(from+i), b.word(from+i))
	}
	return trimmed(from, words)
}

// Union returns the indices that are in either set.
func (s Set) Union(other Set) Set {
	switch {
	case s.Empty():
		return other
	case other.Empty():
		return s
	}
	return combine(s, other, min(s.base, other.base), max(s.end(), other.end()), func(a, b uint64) uint64 { return a | b })
}

// Intersect returns the indices that are in both sets.
func (s Set) Intersect(other Set) Set {
	return combine(s, other, max(s.base, other.base), min(s.end(), other.end()), func(a, b uint64) uint64 { return a & b })
}

// Minus returns the indices that the other set lacks.
func (s Set) Minus(other Set) Set {
	return combine(s, other, s.base, s.end(), func(a, b uint64) uint64 { return a &^ b })
}

// Empty reports whether the set has no index.
func (s Set) Empty() bool { return len(s.words) == 0 }

// Has reports whether an index is in the set.
func (s Set) Has(index int) bool { return index >= 0 && s.word(index/64)&(1<<(index%64)) != 0 }

// First returns the lowest index. The set must not be empty.
func (s Set) First() int { return 64*s.base + bits.TrailingZeros64(s.words[0]) }

// Len counts the indices.
func (s Set) Len() (count int) {
	for _, word := range s.words {
		count += bits.OnesCount64(word)
	}
	return count
}

// Bytes returns how much memory the set takes.
func (s Set) Bytes() int { return 8 * len(s.words) }

// All yields the indices, lowest first.
func (s Set) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s.words {
			for ; word != 0; word &= word - 1 {
				if !yield(64*(s.base+i) + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

// endOfRun returns the last index of the unbroken run that begins at first.
func (s Set) endOfRun(first int) int {
	for next := first; ; {
		ones := bits.TrailingZeros64(^(s.word(next/64) >> (next % 64)))
		if ones == 0 {
			return next - 1
		}
		next += ones
	}
}

// firstFrom returns the lowest index that is at least from, or -1.
func (s Set) firstFrom(from int) int {
	for from = max(from, 64*s.base); from < 64*s.end(); from += 64 - from%64 {
		if rest := s.word(from/64) >> (from % 64); rest != 0 {
			return from + bits.TrailingZeros64(rest)
		}
	}
	return -1
}
