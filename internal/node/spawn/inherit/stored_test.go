package inherit

import (
	"encoding/json"
	"os"
	"reflect"
	"testing"

	"github.com/stepmgr/stepmgr/internal/node/proc"
)

// A field that is added to State fails this test until it is stored, or named here.
func TestAllThatATaskGetsIsStored(t *testing.T) {
	self, _, err := proc.Pin(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	defer self.Close()
	state, err := Read(t.Context(), self)
	if err != nil {
		t.Fatal(err)
	}
	before, after := state.For(uint32(os.Getuid()), uint32(os.Getuid())), Inheritance{}
	before.nice, before.noNewPrivs, before.memoryPolicy.Nodes[3] = 7, true, 1<<63
	data, _ := json.Marshal(before)
	if err := json.Unmarshal(data, &after); err != nil {
		t.Fatal(err)
	}
	const notStored = 6
	before.uids, before.gids, before.dumpable = nil, nil, false
	before.seccompFilters, before.securityLabel, before.surroundings = 0, "", [len(surroundingNames)]string{}
	if !reflect.DeepEqual(before, after) {
		t.Errorf("%+v came back as %+v", before, after)
	} else if have, want := reflect.TypeFor[stored]().NumField(), 1+reflect.TypeFor[State]().NumField()-notStored; have != want {
		t.Errorf("%d fields are stored, of %d", have, want)
	}
}
