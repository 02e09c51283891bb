package config

import (
	"slices"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

// Stricter combines two policies. The result forbids everything that either of them
// forbids, and its defaults are within its ceilings.
func (p Policy) Stricter(other Policy) Policy {
	stricter := Policy{Ceilings: lesserLimits(p.Ceilings, other.Ceilings), Defaults: lesserLimits(p.Defaults, other.Defaults)}
	stricter.Ceilings.Gres = lesserGres(p.Ceilings, other.Ceilings)
	ceilings := policyLimits(&stricter.Ceilings)
	for i, value := range policyLimits(&stricter.Defaults) {
		if *value != nil {
			*value = lesser(*value, *ceilings[i])
		}
	}
	return stricter
}

// policyLimits lists the numbers that a policy can set.
func policyLimits(l *api.Limits) []**uint64 {
	return []**uint64{&l.MemoryBytes, &l.CPUs, &l.Pids, &l.TimeUSec}
}

func lesserLimits(a, b api.Limits) api.Limits {
	theirs := policyLimits(&b)
	for i, value := range policyLimits(&a) {
		*value = lesser(*value, *theirs[i])
	}
	return a
}

// lesser returns the lower of two limits. nil means no limit.
func lesser(a, b *uint64) *uint64 {
	if a == nil || (b != nil && *b < *a) {
		return b
	}
	return a
}

// lesserGres merges two lists of gres ceilings. Where both name the same resource, it
// keeps the lower count.
func lesserGres(a, b api.Limits) *string {
	both := limits.Gres(a)
	for _, item := range limits.Gres(b) {
		at := slices.IndexFunc(both, func(same gres.Item) bool {
			same.Count = item.Count
			return same == item
		})
		if at < 0 {
			both = append(both, item)
		} else {
			both[at].Count = min(both[at].Count, item.Count)
		}
	}
	if len(both) == 0 {
		return nil
	}
	return new(both.String())
}
