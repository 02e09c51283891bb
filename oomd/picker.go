package oomd

import (
	"cmp"
	"slices"
	"time"
)

// A Candidate is a thrashing group that may be killed as a whole.
type Candidate struct {
	Name      string
	HeldBytes uint64
}

// A Picker chooses one victim at a time. The zero value is ready to use.
type Picker struct{ last time.Time }

// Pick returns the candidate that holds the most memory. It then picks none until pause
// has passed, so that the others can recover.
func (p *Picker) Pick(now time.Time, pause time.Duration, candidates []Candidate) (name string, picked bool) {
	if len(candidates) == 0 || now.Sub(p.last) < pause {
		return "", false
	}
	p.last = now
	return slices.MaxFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(a.HeldBytes, b.HeldBytes), cmp.Compare(a.Name, b.Name))
	}).Name, true
}
