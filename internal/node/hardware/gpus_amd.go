package hardware

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// amdDir has a numbered node for each CPU and each card.
const amdDir = "sys/class/kfd/kfd/topology/nodes"

// amdCards lists AMD's cards in the order of the driver's nodes. The driver shows a card's
// properties only to a process whose cgroup lets it read and write that card.
func amdCards(root fs.FS) (cards []gres.Card) {
	files, _ := fs.Glob(root, amdDir+"/*/properties") // The pattern is well formed.
	slices.SortFunc(files, byNumber)
	withUUID := map[string]int{}
	for _, file := range files {
		fields := readFields(root, file, " ")
		number := func(name string) uint64 {
			// Older kernels lack some fields, and 0 is right for those.
			n, _ := strconv.ParseUint(fields[name], 10, 64)
			return n
		}
		minor := number("drm_render_minor")
		if number("simd_count") == 0 || minor == 0 {
			continue
		}
		card := gres.Card{Vendor: api.AMD, Path: fmt.Sprintf("/dev/dri/renderD%d", minor)}
		if version := number("gfx_target_version"); version != 0 {
			card.Model = fmt.Sprintf("gfx%d%x%x", version/10000, version/100%100, version%100)
		}
		if id := number("unique_id"); id != 0 {
			card.UUID = fmt.Sprintf("GPU-%016x", id)
			withUUID[card.UUID]++
		}
		displays, _ := fs.Glob(root, fmt.Sprintf("sys/class/drm/renderD%d/device/drm/card*", minor))
		for _, display := range displays {
			card.OtherPaths = append(card.OtherPaths, "/dev/dri/"+path.Base(display))
		}
		cards = append(cards, card)
	}
	// The partitions of one card can share its id. Such an id identifies none of them, so drop it.
	for i, card := range cards {
		if withUUID[card.UUID] > 1 {
			cards[i].UUID = ""
		}
	}
	return cards
}
