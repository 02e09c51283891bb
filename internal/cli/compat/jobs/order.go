package jobs

import (
	"cmp"
	"strings"
)

// Compare orders jobs by id, and the attempts of one job by age.
func Compare(a, b Job) int {
	return cmp.Or(cmp.Compare(a.ID.Number, b.ID.Number), cmp.Compare(a.firstIndex(), b.firstIndex()), cmp.Compare(a.Attempt, b.Attempt))
}

func (j Job) firstIndex() int {
	if j.Indices.Empty() {
		return j.ID.Index
	}
	return j.Indices.First()
}

// CompareText orders text so that a run of digits counts as a number, and 9 comes before 10.
func CompareText(a, b string) int {
	const digits = "0123456789"
	for a != "" && b != "" {
		lengthA, lengthB := len(a)-len(strings.TrimLeft(a, digits)), len(b)-len(strings.TrimLeft(b, digits))
		if lengthA == 0 || lengthB == 0 {
			lengthA, lengthB = 1, 1
		}
		if order := cmp.Or(cmp.Compare(lengthA, lengthB), cmp.Compare(a[:lengthA], b[:lengthB])); order != 0 {
			return order
		}
		a, b = a[lengthA:], b[lengthB:]
	}
	return cmp.Compare(a, b)
}
