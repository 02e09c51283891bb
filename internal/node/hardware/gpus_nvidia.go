package hardware

import (
	"cmp"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// nvidiaDir has a directory for each card, named after its PCI address.
const nvidiaDir = "proc/driver/nvidia/gpus"

// Until it has initialised a card, the driver may print question marks for its UUID.
var nvidiaUUID = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^GPU-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)
})

// An nvidiaCache avoids reading every card's file at every start. Such a read makes some
// drivers wake the card and take their locks.
type nvidiaCache struct {
	mu    sync.Mutex
	files map[string]cachedCard
}

type cachedCard struct {
	// modified changes when the driver creates the file again.
	modified time.Time
	card     gres.Card
}

// nvidiaCards lists NVIDIA's cards in the order of their PCI addresses, which may differ
// from the order of their minor numbers.
func (g *GPUs) nvidiaCards() (cards []gres.Card) {
	files, _ := fs.Glob(g.Root, nvidiaDir+"/*/information") // The pattern is well formed.
	if len(files) == 0 {
		return guessNVIDIACards(g.Root)
	}
	slices.SortFunc(files, byNumber)
	for _, file := range files {
		if card, usable := g.nvidia.read(g.Root, file); usable {
			cards = append(cards, card)
		}
	}
	return cards
}

func (c *nvidiaCache) read(root fs.FS, file string) (card gres.Card, usable bool) {
	info, err := fs.Stat(root, file)
	if err != nil {
		return card, false
	}
	c.mu.Lock()
	cached, known := c.files[file]
	c.mu.Unlock()
	if known && cached.modified.Equal(info.ModTime()) {
		return cached.card, true
	}
	fields := readFields(root, file, ":")
	minor, err := strconv.ParseUint(fields["Device Minor"], 10, 8)
	if err != nil || fields["GPU Excluded"] == "Yes" {
		return card, false
	}
	card = gres.Card{Vendor: api.NVIDIA, Path: "/dev/nvidia" + strconv.FormatUint(minor, 10), Model: fields["Model"]}
	if card.UUID = nvidiaUUID().FindString(fields["GPU UUID"]); card.UUID != "" {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.files == nil {
			c.files = map[string]cachedCard{}
		}
		c.files[file] = cachedCard{info.ModTime(), card}
	}
	return card, true
}

// guessNVIDIACards lists the cards from /dev alone. It is the fallback where the driver's
// files are hidden, as in some containers.
func guessNVIDIACards(root fs.FS) (cards []gres.Card) {
	devices, _ := fs.Glob(root, "dev/nvidia[0-9]*") // The pattern is well formed.
	slices.SortFunc(devices, byNumber)
	for _, device := range devices {
		cards = append(cards, gres.Card{Vendor: api.NVIDIA, Path: "/" + device, Guessed: true})
	}
	return cards
}

// byNumber orders names that differ only in a number, so that 9 comes before 10.
func byNumber(a, b string) int { return cmp.Or(len(a)-len(b), cmp.Compare(a, b)) }

// readFields reads a name and a value from each line. A file that cannot be read has none.
func readFields(root fs.FS, file, separator string) map[string]string {
	text, _ := fs.ReadFile(root, file)
	fields := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, separator)
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}
