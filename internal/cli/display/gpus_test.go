package display

import (
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
)

func TestListAndNodeNameGPUsByOneIndex(t *testing.T) {
	card := api.Resource{Name: "gpu", Index: 2, Count: 1, UUID: "GPU-5a", Devices: []api.Device{{Path: "/dev/nvidia0"}}}
	share := api.Resource{Name: "shard", Index: 1, Count: 4, Devices: []api.Device{{Path: "/dev/nvidia1"}}}
	var out strings.Builder
	screen := Screen{Out: &out}
	err := screen.List(Listing{Records: []api.Record{
		{ID: "1.main", State: api.Running, Gres: []api.Resource{card, {Name: "licence", Count: 1}, share}},
		{ID: "2.main", State: api.Running},
	}, Legend: true})
	const want = `ID      USER  STATE    TIME  CPU  MEMORY  GPU        COMMAND
1.main  root  running     -    -       -  2,shard@1  -
2.main  root  running     -    -       -  -          -
`
	if err != nil || !strings.HasPrefix(out.String(), want) {
		t.Errorf("have %v and\n%s", err, &out)
	}
	if err := screen.Node(api.Node{Gres: []api.NodeResource{{Resource: card}}}); err != nil || !strings.Contains(out.String(), "/dev/nvidia0 (gpu@2, GPU-5a)") {
		t.Errorf("have %v and\n%s", err, &out)
	}
}
