package oomd

import (
	"encoding/json"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/test/seeded"
)

var (
	owners = []Cause{StepLimit, JobLimit}
	epoch  = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)
)

// reading has a step, a job and a parent, whose limits are 100, 200 and 300.
func reading(kills, step, job, parent uint64) cgroup.OOMReport {
	return cgroup.OOMReport{Kills: kills, Complete: true, Durable: true, Levels: []cgroup.OOMLevel{
		{Hits: step, Limit: new(uint64(100))}, {Hits: job, Limit: new(uint64(200))}, {Hits: parent, Limit: new(uint64(300))},
	}}
}

func encode[T any](value T) string {
	document, _ := json.Marshal(value)
	return string(document)
}

func TestAttribution(t *testing.T) {
	incomplete := reading(1, 0, 5, 5)
	incomplete.Complete = false
	inner := func(kills, ownHits uint64) cgroup.OOMReport {
		report := reading(kills, ownHits, 5, 5)
		report.Below = cgroup.OOMLevel{Hits: 1, Limit: new(uint64(50))}
		return report
	}
	type looks = []cgroup.OOMReport
	for name, c := range map[string]struct {
		looks looks
		apart time.Duration
		want  Verdict
	}{
		"own limit":                {looks{reading(1, 1, 5, 5)}, 0, Verdict{1, StepLimit, new(uint64(100))}},
		"a limit within":           {looks{inner(1, 0)}, 0, Verdict{1, InnerLimit, new(uint64(50))}},
		"an old hit within":        {looks{inner(0, 0), inner(1, 1)}, time.Minute, Verdict{1, StepLimit, new(uint64(100))}},
		"job's limit":              {looks{reading(2, 0, 6, 5)}, 0, Verdict{2, JobLimit, new(uint64(200))}},
		"parent's limit":           {looks{reading(1, 0, 5, 6)}, 0, Verdict{1, ParentLimit, new(uint64(300))}},
		"lowest of several":        {looks{reading(1, 1, 6, 6)}, 0, Verdict{1, StepLimit, new(uint64(100))}},
		"hits from before":         {looks{reading(1, 0, 5, 5)}, 0, Verdict{1, Node, nil}},
		"levels out of sight":      {looks{incomplete}, 0, Verdict{1, Unknown, nil}},
		"a sibling's kill":         {looks{reading(0, 0, 6, 5)}, 0, Verdict{}},
		"a kill soon after a hit":  {looks{reading(0, 0, 6, 5), reading(1, 0, 6, 5)}, 3 * time.Second, Verdict{1, JobLimit, new(uint64(200))}},
		"a kill long after a hit":  {looks{reading(0, 0, 6, 5), reading(1, 0, 6, 5)}, time.Minute, Verdict{1, Node, nil}},
		"the first cause is final": {looks{reading(1, 0, 6, 5), reading(2, 1, 6, 5)}, time.Minute, Verdict{2, JobLimit, new(uint64(200))}},
	} {
		var judge Judge
		judge.Begin(reading(0, 0, 5, 5))
		for i, look := range c.looks {
			judge.Observe(epoch.Add(time.Duration(i)*c.apart), look, owners)
		}
		if encode(judge.Verdict) != encode(c.want) {
			t.Errorf("%s: want %s, have %s", name, encode(c.want), encode(judge.Verdict))
		}
	}
}

func TestAnotherProcessCarriesOn(t *testing.T) {
	// Counts that the kernel does not keep begin again at zero.
	for durable, later := range map[bool]cgroup.OOMReport{true: reading(1, 0, 5, 1), false: reading(1, 0, 0, 1)} {
		first := reading(0, 0, 5, 0)
		if !durable {
			first = reading(0, 0, 5, 5)
		}
		first.Durable, later.Durable = durable, durable
		var before, after Judge
		before.Begin(first)
		if err := json.Unmarshal([]byte(encode(before)), &after); err != nil {
			t.Fatal(err)
		}
		if !after.Observe(epoch, later, owners) || after.Verdict.Cause != ParentLimit {
			t.Errorf("durable %t: %s", durable, encode(after))
		}
	}
}

func TestOnlyKillsMakeAVerdict(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var judge Judge
		var counts [4]uint64
		for _, rises := range rapid.SliceOf(rapid.IntRange(0, 3)).Draw(t, "rising counters") {
			counts[rises]++
			news := judge.Observe(epoch, reading(counts[0], counts[1], counts[2], counts[3]), owners)
			if v := judge.Verdict; news != (rises == 0) || v.Kills != counts[0] || (v.Cause == "") != (v.Kills == 0) {
				t.Fatalf("at %v: news %t, %s", counts, news, encode(v))
			}
		}
	})
}
