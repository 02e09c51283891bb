package gres

import (
	"cmp"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
)

// A Card is a GPU of the node, whether it is in the pool or not.
type Card struct {
	// Vendor is api.NVIDIA or api.AMD. Model and UUID are empty if the driver gives none.
	Vendor, Model, UUID string
	// Path is the device that the vendor's runtime opens. OtherPaths are the card's other devices.
	Path       string
	OtherPaths []string
	// Guessed says that no driver lists the card, and only the name of its device suggests it.
	Guessed bool
	// OnlyUID is set if the device's mode lets only its owner and root open it.
	OnlyUID *uint32
}

// nvidiaMajor is the number that NVIDIA's driver registers for its cards.
const nvidiaMajor = 195

// A foundCard is a card together with the numbers of its devices.
type foundCard struct {
	Card
	// device is nil if Path is missing.
	device *api.Device
	others []api.Device
}

func findCards(cards []Card, stat Stat) []foundCard {
	found := make([]foundCard, len(cards))
	for i, card := range cards {
		found[i].Card = card
		if device, _, err := stat.device(card.Path); err == nil {
			found[i].device = &device
		}
		for _, path := range card.OtherPaths {
			if device, _, err := stat.device(path); err == nil {
				found[i].others = append(found[i].others, device)
			}
		}
	}
	return found
}

// in reports whether the resource has any device of the card.
func (c foundCard) in(r api.Resource) bool {
	return c.device != nil && has(r, *c.device) || slices.ContainsFunc(c.others, func(d api.Device) bool { return has(r, d) })
}

// typeName spells the model as Slurm does when it detects a card, so that
// requests written for Slurm still match.
func (c Card) typeName() string {
	name := strings.Map(func(r rune) rune {
		if r == ' ' {
			return '_'
		} else if !strings.ContainsRune(nameCharacters, r) {
			return -1
		}
		return r
	}, strings.ToLower(c.Model))
	if name = name[:min(len(name), maxNameBytes)]; CheckType(name) != nil {
		return ""
	}
	return name
}

// isInstance reports whether the resource is a MIG instance, which is a part of its card.
func isInstance(r api.Resource) bool {
	return slices.ContainsFunc(r.Devices, func(d api.Device) bool { return strings.Contains(d.Path, "/nvidia-caps/") })
}

func (p *Pool) cardsOf(r api.Resource) []foundCard {
	return slices.DeleteFunc(slices.Clone(p.cards), func(c foundCard) bool { return !c.in(r) })
}

// identify returns the resource with its vendor and UUID, as far as they are known.
func (p *Pool) identify(r api.Resource) api.Resource {
	cards := p.cardsOf(r)
	if len(cards) > 0 {
		r.Vendor = cards[0].Vendor
	} else if slices.ContainsFunc(r.Devices, func(d api.Device) bool { return d.Kind == "c" && d.Major == nvidiaMajor }) {
		r.Vendor = api.NVIDIA
	}
	if len(cards) == 1 && !isInstance(r) {
		r.UUID = cards[0].UUID
	}
	return r
}

// listed reports whether an entry with this name lists one of the card's devices among its
// files.
func (p *Pool) listed(name string, card foundCard, stat Stat) bool {
	var all api.Resource
	for _, e := range p.entries {
		if e.Name != name {
			continue
		}
		for _, file := range slices.Concat(e.Files, e.MultipleFiles) {
			device, _, _ := stat.device(file) // A missing file still has its path.
			all.Devices = append(all.Devices, device)
		}
	}
	return card.in(all) || slices.ContainsFunc(all.Devices, func(d api.Device) bool { return d.Path == card.Path })
}

// fit returns 0 if the entry does not detect the card, and otherwise a score that is higher for
// a more exact match. So an A100 goes to the entry "a100" before "a10", and to "a10" before
// "nvidia".
func (e Entry) fit(card Card) int {
	switch match := strings.ToLower(e.Match); {
	case !e.Detect || card.Guessed || !strings.Contains(card.Vendor+" "+card.typeName(), match):
		return 0
	case match == "":
		return 1
	case match == card.Vendor:
		return 2
	default:
		return 2 + len(match)
	}
}

// addDetected adds one resource for each card that the entries of a name detect. It
// numbers them in the cards' order, whichever entry takes them, as Slurm does.
func (p *Pool) addDetected(name string, stat Stat) {
	takers, taken := map[int]int{}, map[int]uint64{}
	for i, card := range p.cards {
		best := 0
		for at, e := range p.entries {
			if fit := e.fit(card.Card); e.Name == name && fit > best && !p.listed(name, card, stat) {
				takers[i], best = at, fit
			}
		}
		if best > 0 {
			taken[takers[i]]++
		}
	}
	for i, card := range p.cards {
		if at, found := takers[i]; found {
			e := p.entries[at]
			shares := max(e.Count/taken[at], 1)
			p.add(e, api.Resource{Name: name, Type: cmp.Or(e.Type, card.typeName()), Count: shares, Shared: shares > 1}, []string{card.Path}, stat)
		}
	}
}

// IsGPU reports whether a resource is a GPU, or a share of one.
func IsGPU(r api.Resource) bool { return len(r.Devices) > 0 && (r.Vendor != "" || isGPUName(r.Name)) }

func isGPUName(name string) bool { return name == "gpu" || name == "mps" || name == "shard" }

// NamesGPUs reports whether the entry is about GPUs, so that the node's cards matter to it.
func (e Entry) NamesGPUs() bool { return isGPUName(e.Name) || e.Detect || e.Env != nil }

// ListGPUs writes the GPUs among the resources by their indexes, such as "0,2". A
// resource that is not named gpu has indexes of its own, and reads as "shard@1".
func ListGPUs(resources []api.Resource) string {
	var labels []string
	for _, r := range resources {
		if IsGPU(r) {
			labels = append(labels, strings.TrimPrefix(IndexOf(r), "gpu@"))
		}
	}
	return strings.Join(labels, ",")
}

// IndexOf writes the request for this very resource, such as "gpu@2".
func IndexOf(r api.Resource) string { return Item{Name: r.Name, Named: true, Index: r.Index}.String() }
