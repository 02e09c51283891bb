package display

import (
	"encoding/json"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/seeded"
)

// liveRecord has a value at random in each field that a table might show, also in a later version.
func liveRecord(t *rapid.T) api.Record {
	word := rapid.StringMatching(`[a-z]{0,3}`)
	r := api.Record{
		ID: word.Draw(t, "id"), Job: word.Draw(t, "job"), Name: word.Draw(t, "name"), Directory: word.Draw(t, "directory"),
		Step:     rapid.SampledFrom([]string{api.MainStep, "0"}).Draw(t, "step"),
		UID:      rapid.Uint32Range(0, 1).Draw(t, "uid"),
		Command:  rapid.SliceOfN(word, 0, 2).Draw(t, "command"),
		State:    rapid.SampledFrom([]api.State{api.Pending, api.Running, api.Suspended, api.Completing, api.Stuck}).Draw(t, "state"),
		Priority: rapid.Int().Draw(t, "priority"), Attempt: rapid.IntRange(0, 3).Draw(t, "attempt"),
		Usage: rapid.Make[api.Usage]().Draw(t, "usage"), Limits: rapid.Make[api.Limits]().Draw(t, "limits"),
	}
	if index := rapid.IntRange(0, 9).Draw(t, "index"); index < 5 {
		r.Array = &api.Array{ID: "7", Index: &index, Indices: positive(index + 1), Count: 1}
	}
	if r.State == api.Pending {
		r.Pending = &api.Wait{Reason: api.PendingHeld, Resource: word.Draw(t, "resource")}
	} else if rapid.Bool().Draw(t, "gpu") {
		r.Gres = []api.Resource{{Name: "gpu", Index: 2, Count: 1, Devices: []api.Device{{Kind: "c", Major: 195}}}}
	}
	return r
}

func TestASummaryHasAllThatListShows(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		whole := rapid.SliceOfN(rapid.Custom(liveRecord), 0, 5).Draw(t, "records")
		var brief []api.Record
		for _, record := range whole {
			var summary api.Summary
			if sent, err := json.Marshal(record.Summary()); err != nil || json.Unmarshal(sent, &summary) != nil {
				t.Fatalf("the summary does not travel: %s, %v", sent, err)
			}
			brief = append(brief, summary.Record())
		}
		expand := rapid.Bool().Draw(t, "expand")
		table := func(records []api.Record) string {
			var out strings.Builder
			screen := &Screen{Out: &out, names: map[uint32]string{0: "root", 1: "alice"}}
			if err := screen.List(Listing{Records: records, Legend: true, Expand: expand}); err != nil {
				t.Fatal(err)
			}
			return out.String()
		}
		if want, have := table(whole), table(brief); have != want {
			t.Fatalf("want\n%shave\n%s", want, have)
		}
	})
}
