package slurmconf

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const noConsume = "no_consume"

// A quota is one item of the node's Gres in slurm.conf: a name, a type and a count.
type quota struct {
	name, kind string
	count      uint64
	noConsume  bool
}

func (q quota) label() string { return strings.TrimSuffix(q.name+":"+q.kind, ":") }

// covers reports whether a resource counts toward the quota. As in Slurm, a quota without
// a type covers every type.
func (q quota) covers(r resource) bool {
	return strings.EqualFold(q.name, r.name) && (q.kind == "" || strings.EqualFold(q.kind, r.kind))
}

// sockets matches a socket binding such as (S:0-1), which does not affect the order.
var sockets = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\([^()]*\)`) })

// parseQuotas reads the value of Gres. If a type is repeated, its count is added to the
// first mention, which keeps its position.
func parseQuotas(gres setting) ([]quota, error) {
	var quotas []quota
	for _, item := range strings.FieldsFunc(sockets().ReplaceAllString(gres.value, ""), func(r rune) bool { return r == ',' }) {
		q, err := parseQuota(item)
		if err != nil {
			return nil, gres.refuse(fmt.Errorf("%.80q: %w", item, err))
		} else if q.count == 0 && q.kind == "" {
			continue
		}
		i := slices.IndexFunc(quotas, func(earlier quota) bool { return earlier.name == q.name && earlier.kind == q.kind })
		if i < 0 {
			quotas = append(quotas, q)
		} else if quotas[i].count += q.count; quotas[i].count > maxCount {
			return nil, gres.refuse(errCountTooHigh)
		}
	}
	for _, q := range quotas {
		if q.kind == "" && slices.ContainsFunc(quotas, func(other quota) bool { return other.name == q.name && other.kind != "" }) {
			return nil, gres.refuse(fmt.Errorf("%.80s is there with and without a type, which slurmd refuses; give each a type", q.name))
		}
	}
	return quotas, nil
}

func parseQuota(item string) (quota, error) {
	parts := strings.Split(item, ":")
	q := quota{name: knownName(parts[0]), count: 1}
	parts = parts[1:]
	if last := len(parts) - 1; last >= 0 && strings.IndexAny(parts[last], "0123456789") == 0 {
		var err error
		if q.count, err = parseQuotaCount(parts[last]); err != nil {
			return quota{}, err
		}
		parts = parts[:last]
	}
	kinds := slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return strings.EqualFold(part, noConsume) })
	if q.name == "" || len(kinds) > 1 || slices.Contains(kinds, "") || strings.ContainsAny(item, "() ") {
		return quota{}, errors.New("not a resource; write NAME[:TYPE][:no_consume][:COUNT], such as gpu:a100:2")
	}
	q.kind, q.noConsume = strings.Join(kinds, ""), len(kinds) < len(parts)
	return q, nil
}

// parseQuotaCount is like parseCount, but also accepts Slurm's longer units, where KiB is
// 1024 and KB is 1000.
func parseQuotaCount(text string) (uint64, error) {
	upper := strings.ToUpper(text)
	for i, unit := range strings.Split("KMGTP", "") {
		if digits, isBinary := strings.CutSuffix(upper, unit+"IB"); isBinary {
			return parseCount(digits + unit)
		} else if digits, isDecimal := strings.CutSuffix(upper, unit+"B"); isDecimal {
			count, err := parseCount(digits + unit)
			return count >> (10 * (i + 1)) * uint64(math.Pow10(3*(i+1))), err
		}
	}
	return parseCount(text)
}
