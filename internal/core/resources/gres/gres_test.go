package gres

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/test/seeded"
)

func TestParseRequest(t *testing.T) {
	for text, want := range map[string]string{
		"gpu": "gpu:1", "gpu:2": "gpu:2", "gpu:a100": "gpu:a100:1", "gpu:1g.5gb:3": "gpu:1g.5gb:3", "gpu:40g:1": "gpu:40g:1",
		"gpu:0, bw:2k": "gpu:0,bw:2048", "none": "none", "gpu@0,gpu@12,gpu": "gpu@0,gpu@12,gpu:1",
		"gpu:16g,gpu:32g": "gpu:17179869184,gpu:34359738368", "gpu:16g,gpu:16g": "", "gpu:3090:1": "", "gpu:0-1": "", "gpu@0-1": "", "none,gpu": "", "gpu:a100@0": "",
		"gpu@": "", "gpu@-1": "", "gpu@1:2": "", "gpu@1,gpu@1": "", "@1": "",
		"": "", "gpu:": "", ":1": "", "gpu:-1": "", "gpu:a:b": "", "gpu:1:2": "", "gpu,gpu:2": "", "g\x1bpu": "", "gpu:99999999999999999999": "",
	} {
		request, err := ParseRequest(text)
		if (err != nil) != (want == "") || (err == nil && request.String() != want) {
			t.Errorf("%q: want %q, have %q, %v", text, want, request, err)
		}
	}
}

// testPool uses the devices that every Linux has.
func testPool() Pool {
	return survey([]Entry{
		{Name: "gpu", Type: "big", Files: []string{"/dev/null"}},
		{Name: "gpu", Type: "mig", MultipleFiles: []string{"/dev/zero", "/dev/random"}},
		{Name: "gpu", Type: "mig", MultipleFiles: []string{"/dev/zero", "/dev/urandom"}},
		{Name: "shard", Files: []string{"/dev/null", "/dev/full"}, Count: 8},
		{Name: "licence", Count: 2},
		{Name: "licence", Count: 1},
	})
}

func describe(resources []api.Resource) string {
	var parts []string
	for _, r := range resources {
		parts = append(parts, fmt.Sprintf("%s%d*%d", r.Name, r.Index, r.Count))
	}
	return strings.Join(parts, " ")
}

func TestTakeInTurn(t *testing.T) {
	for _, turns := range [][]string{
		{"gpu:2,gpu:big", "gpu0*1 gpu1*1 gpu2*1", "gpu", "held by [0]"},
		{"gpu:mig", "gpu1*1", "gpu:mig", "gpu2*1", "gpu:2", "held by [0 2]"},
		{"shard:3", "shard0*3", "gpu:big", "held by [0]", "shard:2", "shard1*2", "shard:3", "held by [0 4]"},
		{"gpu,gpu@0", "gpu0*1 gpu1*1", "gpu@1", "held by [0]", "gpu@2", "gpu2*1", "gpu@3", "held by []"},
		{"gpu:big", "gpu0*1", "shard", "shard1*1"},
		{"licence:2", "licence0*2", "licence:2", "held by [0]", "licence", "licence0*1"},
		{"gpu", "gpu0*1", "gpu:4", "held by []", "shard:5", "held by []", "fpga", "held by []", "gpu:0", ""},
	} {
		var held []Holding
		for i := 0; i < len(turns); i += 2 {
			request, _ := ParseRequest(turns[i])
			taken, err := Take(testPool().Resources, held, request)
			got := describe(taken)
			if short, is := errors.AsType[Shortage](err); is {
				got = fmt.Sprint("held by ", short.Holders)
			}
			if got != turns[i+1] {
				t.Errorf("%q, turn %d: want %q, have %q", turns, i, turns[i+1], got)
			}
			for _, r := range taken {
				held = append(held, Holding{fmt.Sprint(i), r})
			}
		}
	}
}

func TestNoShareIsGivenOfADeviceOfSeveralFiles(t *testing.T) {
	pool := survey([]Entry{{Name: "gpu", MultipleFiles: []string{"/dev/null", "/dev/zero"}}, {Name: "shard", Files: []string{"/dev/zero"}, Count: 8}}).Resources
	for i, held := range pool {
		if free, _ := Free(pool[1-i], []Holding{{"job", held}}); free != 0 {
			t.Errorf("%d are free beside a %s", free, held.Name)
		}
	}
}

func TestNothingIsGivenTwice(t *testing.T) {
	pool := testPool().Resources
	seeded.Check(t, func(t *rapid.T) {
		var held []Holding
		for range 8 {
			item := Item{Name: rapid.SampledFrom([]string{"gpu", "shard", "licence"}).Draw(t, "name"), Count: rapid.Uint64Range(1, 3).Draw(t, "count")}
			taken, err := Take(pool, held, Request{item})
			if err == nil && Count(item, taken) != item.Count {
				t.Fatalf("%s gave %s", item, describe(taken))
			}
			for _, r := range taken {
				held = append(held, Holding{"job", r})
			}
		}
		used := map[string]uint64{}
		for _, h := range held {
			used[fmt.Sprint(h.Resource.Name, h.Resource.Index)] += h.Resource.Count
		}
		for _, r := range pool {
			if used[fmt.Sprint(r.Name, r.Index)] > r.Count || (used["gpu0"] > 0 && used["shard0"] > 0) {
				t.Fatalf("in use: %v", used)
			}
		}
	})
}

func TestASharedFileIsDeniedOnlyToThoseWithNoPartOfIt(t *testing.T) {
	pool := testPool()
	if got, want := fmt.Sprint(pool.Denied(pool.Resources[1:2])), "[c 1:3 rwm c 1:9 rwm c 1:7 rwm]"; got != want {
		t.Errorf("want %s, have %s", want, got)
	}
}

func TestFaultsNameTheFileAndKeepTheNumbering(t *testing.T) {
	pool := survey([]Entry{{Name: "gpu", Files: []string{"/dev/absent", "/", "/dev/null"}}})
	if len(pool.Faults) != 2 || !strings.Contains(pool.Fault(Request{{Name: "gpu", Count: 1}}).Error(), "/dev/absent") ||
		!errors.Is(pool.Faults[1], cgroup.ErrNotDevice) || describe(pool.Resources) != "gpu2*1" || pool.Fault(Request{{Name: "fpga", Count: 1}}) != nil {
		t.Errorf("have %+v", pool)
	}
}

func survey(entries []Entry) Pool { return Survey(entries, cgroup.StatDevice) }
