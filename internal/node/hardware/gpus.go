package hardware

import (
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/stepmgr/stepmgr/cgroup"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// GPUs finds a node's cards in the files of their drivers. It opens no device.
type GPUs struct {
	// Root holds dev, proc and sys.
	Root   fs.FS
	nvidia nvidiaCache
}

var thisNode = GPUs{Root: os.DirFS("/")}

// Pool returns the configured pool as this node has it now.
func Pool(entries []gres.Entry) gres.Pool {
	var cards []gres.Card
	if slices.ContainsFunc(entries, gres.Entry.NamesGPUs) {
		cards = thisNode.Cards()
	}
	return gres.Survey(entries, cgroup.StatDevice, cards...)
}

// Cards lists NVIDIA's cards and then AMD's. Each vendor's cards are in the order in which
// its runtime numbers them. A card whose files cannot be read is left out.
func (g *GPUs) Cards() []gres.Card {
	cards := append(g.nvidiaCards(), amdCards(g.Root)...)
	for i, card := range cards {
		if info, err := fs.Stat(g.Root, card.Path[1:]); err == nil && info.Mode().Perm()&0o066 == 0 {
			if stat, ok := info.Sys().(*syscall.Stat_t); ok {
				cards[i].OnlyUID = &stat.Uid
			}
		}
	}
	return cards
}
