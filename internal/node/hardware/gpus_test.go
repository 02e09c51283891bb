package hardware

import (
	"fmt"
	"reflect"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

const (
	someUUID    = "GPU-00112233-4455-6677-8899-aabbccddeeff"
	unknownUUID = "GPU-????????-????-????-????-????????????"
)

func nvidiaFile(uuid string, minor int, excluded string) *fstest.MapFile {
	return &fstest.MapFile{Data: fmt.Appendf(nil, "Model: \t\t Made Up 100\nIRQ:   \t\t 7\nGPU UUID: \t %s\nBus Location: \t 0000:00:00.0\nDevice Minor: \t %d\nGPU Excluded:\t %s\n", uuid, minor, excluded)}
}

func amdFile(simds, version, minor int, id uint64) *fstest.MapFile {
	return &fstest.MapFile{Data: fmt.Appendf(nil, "cpu_cores_count 0\nsimd_count %d\ngfx_target_version %d\ndrm_render_minor %d\nunique_id %d\n", simds, version, minor, id)}
}

func TestCards(t *testing.T) {
	node := GPUs{Root: fstest.MapFS{
		nvidiaDir + "/10000:01:00.0/information": nvidiaFile(unknownUUID, 0, "No"),
		nvidiaDir + "/c001:0a:00.0/information":  {Data: []byte("Device Minor: \t 3\n")},
		nvidiaDir + "/0000:3b:00.0/information":  nvidiaFile(someUUID, 11, "No"),
		nvidiaDir + "/0000:5e:00.0/information":  nvidiaFile(someUUID, 1, "Yes"),
		nvidiaDir + "/0000:86:00.0/information":  {},
		"dev/nvidia3":                            {Mode: 0o600, Sys: &syscall.Stat_t{Uid: 7}},
		"dev/nvidia11":                           {Mode: 0o660, Sys: &syscall.Stat_t{}},

		amdDir + "/0/properties":                        amdFile(0, 0, 0, 0),
		amdDir + "/2/properties":                        amdFile(416, 90010, 129, 0xabc),
		amdDir + "/3/properties":                        {Data: []byte("simd_count 4\ndrm_render_minor 128\n")},
		amdDir + "/10/properties":                       amdFile(152, 90402, 130, 1<<63),
		amdDir + "/11/properties":                       amdFile(152, 90402, 131, 1<<63),
		"sys/class/drm/renderD129/device/drm/card2/dev": {},
	}}
	want := []gres.Card{
		{Vendor: api.NVIDIA, Path: "/dev/nvidia11", Model: "Made Up 100", UUID: someUUID},
		{Vendor: api.NVIDIA, Path: "/dev/nvidia3", OnlyUID: new(uint32(7))},
		{Vendor: api.NVIDIA, Path: "/dev/nvidia0", Model: "Made Up 100"},
		{Vendor: api.AMD, Path: "/dev/dri/renderD129", Model: "gfx90a", UUID: "GPU-0000000000000abc", OtherPaths: []string{"/dev/dri/card2"}},
		{Vendor: api.AMD, Path: "/dev/dri/renderD128"},
		{Vendor: api.AMD, Path: "/dev/dri/renderD130", Model: "gfx942"},
		{Vendor: api.AMD, Path: "/dev/dri/renderD131", Model: "gfx942"},
	}
	if got := node.Cards(); !reflect.DeepEqual(got, want) {
		t.Errorf("want %+v\nhave %+v", want, got)
	}
}

func TestCardsAreGuessedFromDevicesWhereNoDriverListsThem(t *testing.T) {
	node := GPUs{Root: fstest.MapFS{"dev/nvidia10": {Mode: 0o666}, "dev/nvidia2": {Mode: 0o666}, "dev/nvidiactl": {}, "dev/nvidia-uvm": {}}}
	want := []gres.Card{{Vendor: api.NVIDIA, Path: "/dev/nvidia2", Guessed: true}, {Vendor: api.NVIDIA, Path: "/dev/nvidia10", Guessed: true}}
	if got := node.Cards(); !reflect.DeepEqual(got, want) {
		t.Errorf("have %+v", got)
	}
}

func TestACardIsReadAgainUntilItHasAUUIDAndWhenItsFileIsNew(t *testing.T) {
	const file = nvidiaDir + "/0000:01:00.0/information"
	files := fstest.MapFS{}
	node := GPUs{Root: files}
	for i, turn := range []struct {
		uuid           string
		minor, made    int
		wantPath, want string
	}{{unknownUUID, 0, 1, "/dev/nvidia0", ""}, {someUUID, 0, 1, "/dev/nvidia0", someUUID}, {someUUID, 1, 1, "/dev/nvidia0", someUUID}, {someUUID, 1, 2, "/dev/nvidia1", someUUID}} {
		files[file] = nvidiaFile(turn.uuid, turn.minor, "No")
		files[file].ModTime = time.Unix(int64(turn.made), 0)
		if got := node.Cards()[0]; got.Path != turn.wantPath || got.UUID != turn.want {
			t.Errorf("turn %d: have %+v", i, got)
		}
	}
}
