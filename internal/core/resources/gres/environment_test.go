package gres

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/cgroup"
)

// standIns gives the cards' paths the numbers of devices that every Linux has.
func standIns(path string, access cgroup.DeviceAccess) (cgroup.DeviceRule, error) {
	return cgroup.StatDevice(map[string]string{
		"/dev/nvidia0": "/dev/null", "/dev/nvidia1": "/dev/zero", "/dev/nvidia2": "/dev/full",
		"/dev/dri/renderD128": "/dev/random", "/dev/dri/renderD129": "/dev/urandom", "/dev/dri/card1": "/dev/tty",
		"/dev/nvidia-caps/nvidia-cap30": "/dev/tty", "/dev/other": "/dev/tty", "/dev/alias": "/dev/zero",
	}[path], access)
}

// testCards has NVIDIA's in another order than that of their minors.
func testCards() []Card {
	return []Card{
		{Vendor: api.NVIDIA, Path: "/dev/nvidia2", UUID: "GPU-n2", Model: "NVIDIA T400 (4GB)"},
		{Vendor: api.NVIDIA, Path: "/dev/nvidia0", UUID: "GPU-n0", Model: "NVIDIA A100-PCIE-40GB"},
		{Vendor: api.NVIDIA, Path: "/dev/nvidia1", UUID: "GPU-n1", Model: "NVIDIA A100-PCIE-40GB"},
		{Vendor: api.AMD, Path: "/dev/dri/renderD128", UUID: "GPU-a0", Model: "gfx1036"},
		{Vendor: api.AMD, Path: "/dev/dri/renderD129", UUID: "GPU-a1", Model: "gfx90a", OtherPaths: []string{"/dev/dri/card1"}},
	}
}

func TestEnvironment(t *testing.T) {
	listed := func(files ...string) Entry { return Entry{Name: "gpu", Files: files} }
	all, two := Entry{Name: "gpu", Detect: true}, listed("/dev/nvidia0", "/dev/nvidia1")
	with := func(e Entry, env ...Runtime) Entry { e.Env = append([]Runtime{}, env...); return e }
	uuids := func(e Entry, on bool) Entry { e.UUIDs = &on; return e }
	noUUIDs := func(cards []Card) {
		for i := range cards {
			cards[i].UUID = ""
		}
	}
	const order = " CUDA_DEVICE_ORDER=PCI_BUS_ID"
	for _, c := range []struct {
		name       string
		entry      Entry
		request    string
		change     func([]Card)
		unconfined bool
		want       string
	}{
		{"NVIDIA, all in the pool", all, "gpu@1,gpu@2", nil, false, "CUDA=0,1"},
		{"AMD, all in the pool", all, "gpu@4", nil, false, "ROCR=0"},
		{"both vendors", all, "gpu@2,gpu@3,gpu@4", nil, false, "CUDA=0 ROCR=0,1 HIP=0,1"},
		{"an unknown vendor", Entry{Name: "gpu", Files: []string{"/dev/other"}}, "gpu", func(c []Card) { c[4].OtherPaths = nil }, false, "CUDA=0 ROCR=0"},
		{"no GPU", all, "none", nil, false, ""},
		{"a share", Entry{Name: "shard", Detect: true, Count: 10}, "shard:2", nil, false, "CUDA=0"},
		{"a card outside", two, "gpu:2", nil, false, "CUDA=GPU-n0,GPU-n1"},
		{"another path", listed("/dev/alias"), "gpu", nil, false, "CUDA=GPU-n1"},
		{"counted in the order of the bus", two, "gpu@1", noUUIDs, false, "CUDA=1" + order},
		{"one own card lacks a UUID", two, "gpu:2", func(c []Card) { c[2].UUID = "" }, false, "CUDA=1,2" + order},
		{"an outside card without a device", two, "gpu@1", func(c []Card) { noUUIDs(c); c[0].Path = "/dev/nvidia7" }, false, "CUDA=0"},
		{"an outside card for root alone", two, "gpu@1", func(c []Card) { noUUIDs(c); c[0].OnlyUID = new(uint32(0)) }, false, "CUDA=0"},
		{"unconfined", all, "gpu@2", nil, true, "CUDA=GPU-n1"},
		{"unconfined and counted", two, "gpu@1", noUUIDs, true, "CUDA=2" + order},
		{"always UUIDs", uuids(all, true), "gpu@1", nil, false, "CUDA=GPU-n0"},
		{"never UUIDs", uuids(two, false), "gpu@0", nil, false, "CUDA=1" + order},
		{"an AMD card outside", listed("/dev/dri/renderD129"), "gpu", nil, false, "ROCR=GPU-a1"},
		{"an AMD card by its display device", listed("/dev/dri/card1"), "gpu", noUUIDs, false, "ROCR=1"},
		{"filters that stack", with(listed("/dev/dri/renderD129"), ROCr, HIP, CUDA), "gpu", noUUIDs, false, "CUDA=0 ROCR=1 HIP=0"},
		{"HIP takes no UUID", with(listed("/dev/dri/renderD129"), HIP), "gpu", nil, false, "HIP=1"},
		{"two cards as one", Entry{Name: "gpu", MultipleFiles: []string{"/dev/nvidia0", "/dev/nvidia1"}}, "gpu", nil, false, "CUDA=GPU-n0,GPU-n1"},
		{"a MIG instance", Entry{Name: "gpu", MultipleFiles: []string{"/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap30"}}, "gpu", nil, false, "CUDA=0"},
		{"another name", with(Entry{Name: "accel", Files: []string{"/dev/nvidia2"}}, CUDA), "accel", nil, false, "CUDA=GPU-n2"},
		{"no variables", with(all), "gpu", nil, false, "left alone"},
		{"no GPUs in the pool", Entry{Name: "licence", Count: 1}, "licence", nil, false, "left alone"},
	} {
		cards := testCards()
		if c.change != nil {
			c.change(cards)
		}
		pool := Survey([]Entry{c.entry}, standIns, cards...)
		request, _ := ParseRequest(c.request)
		given, err := Take(pool.Resources, nil, request)
		environment := pool.Environment(given, Viewer{UID: 1001, Confined: !c.unconfined})
		got := strings.ReplaceAll(strings.Join(environment, " "), "_VISIBLE_DEVICES", "")
		if environment == nil {
			got = "left alone"
		}
		if err != nil || got != c.want {
			t.Errorf("%s: want %q, have %q, %v", c.name, c.want, got, err)
		}
	}
}

func TestCardsOfAnUnknownVendorAreNumberedByThePool(t *testing.T) {
	pool := testPool()
	for confined, want := range map[bool]string{true: "0,1", false: "1,2"} {
		if got := strings.Join(pool.Environment(pool.Resources[1:3], Viewer{Confined: confined}), " "); got != "CUDA_VISIBLE_DEVICES="+want+" ROCR_VISIBLE_DEVICES="+want {
			t.Errorf("confined %v: %s", confined, got)
		}
	}
}

func TestWhatIsNotSetIsStale(t *testing.T) {
	inherited := []string{"CUDA_VISIBLE_DEVICES=3", "ROCR_VISIBLE_DEVICES=3", "HIP_VISIBLE_DEVICES=", "GPU_DEVICE_ORDINAL=3", "ZE_AFFINITY_MASK=-1", "A=1"}
	for want, environment := range map[string][]string{
		"CUDA_VISIBLE_DEVICES=3 HIP_VISIBLE_DEVICES= ZE_AFFINITY_MASK=-1 A=1": {"CUDA_VISIBLE_DEVICES=0"},
		"HIP_VISIBLE_DEVICES= ZE_AFFINITY_MASK=-1 A=1":                        {},
		strings.Join(inherited, " "):                                          nil,
	} {
		if got := strings.Join(api.Result{Stale: Stale(environment)}.WithoutStale(inherited), " "); got != want {
			t.Errorf("%q: want %s, have %s", environment, want, got)
		}
	}
}

func TestDetect(t *testing.T) {
	nvidia := testCards()[:3]
	for _, c := range []struct {
		entries []Entry
		cards   []Card
		want    string
	}{
		{[]Entry{{Name: "gpu", Detect: true}}, testCards()[2:4], "0 nvidia_a100-pcie-40gb*1 nvidia GPU-n1, 1 gfx1036*1 amd GPU-a0"},
		{[]Entry{{Name: "gpu", Detect: true, Match: "AMD", Type: "mi"}}, testCards(), "0 mi*1 amd GPU-a0, 1 mi*1 amd GPU-a1"},
		{[]Entry{{Name: "gpu", Detect: true, Match: "a100", Type: "big"}, {Name: "gpu", Detect: true, Match: "v100"}, {Name: "gpu", Detect: true}}, nvidia,
			"0 nvidia_t400_4gb*1 nvidia GPU-n2, 1 big*1 nvidia GPU-n0, 2 big*1 nvidia GPU-n1"},
		{[]Entry{{Name: "gpu", Detect: true, Match: "nvidia", Type: "any"}, {Name: "gpu", Detect: true, Match: "a10", Type: "a10"}, {Name: "gpu", Detect: true, Match: "a100", Type: "a100"}}, nvidia,
			"0 any*1 nvidia GPU-n2, 1 a100*1 nvidia GPU-n0, 2 a100*1 nvidia GPU-n1"},
		{[]Entry{{Name: "gpu", Detect: true, Type: "found"}, {Name: "gpu", Files: []string{"/dev/alias", "/dev/nvidia2"}}}, nvidia,
			"0 found*1 nvidia GPU-n0, 1 *1 nvidia GPU-n1, 2 *1 nvidia GPU-n2"},
		{[]Entry{{Name: "shard", Detect: true, Type: "s", Count: 9}}, nvidia[1:], "0 s*4 nvidia GPU-n0, 1 s*4 nvidia GPU-n1"},
		{[]Entry{{Name: "gpu", Detect: true}}, []Card{{Vendor: api.NVIDIA, Path: "/dev/nvidia0", Guessed: true}}, "gres gpu: " + ErrNoCard.Error()},
		{[]Entry{{Name: "gpu", Detect: true}}, []Card{{Vendor: api.NVIDIA, Path: "/dev/nvidia7"}}, "gres gpu: stat : no such file or directory"},
	} {
		pool := Survey(c.entries, standIns, c.cards...)
		var found []string
		for _, r := range pool.Resources {
			found = append(found, fmt.Sprintf("%d %s*%d %s %s", r.Index, r.Type, r.Count, r.Vendor, r.UUID))
		}
		for _, fault := range pool.Faults {
			found = append(found, fault.Error())
		}
		if got := strings.Join(found, ", "); got != c.want || len(pool.Denied(nil)) != len(pool.Resources) {
			t.Errorf("%+v: want %s, have %s, and %d denied", c.entries, c.want, got, len(pool.Denied(nil)))
		}
	}
}

func TestSpellOutTypes(t *testing.T) {
	entries := []Entry{
		{Name: "gpu", Type: "16g", Files: []string{"/dev/a"}}, {Name: "bw", Count: 1 << 40},
		{Name: "link", Type: "10G", Count: 1 << 40}, {Name: "shard", Files: []string{"/dev/a"}, Count: 4096},
	}
	for pair := range slices.Chunk([]string{
		"gpu:16g", "gpu:16g:1", "gpu:16g:2,gpu:2", "gpu:16g:2,gpu:2", "gpu:32G", "gpu:32G:1",
		"bw:16g", "bw:17179869184", "link:10G, link:1k", "link:10G:1,link:1024", "shard:1k", "shard:1024", "none", "none",
	}, 2) {
		if got := *SpellOutTypes(&pair[0], entries); got != pair[1] {
			t.Errorf("%s: want %s, have %s", pair[0], pair[1], got)
		}
	}
}
