package gres

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
)

// A Runtime is a GPU runtime, which reads the cards that it may use from a variable.
type Runtime string

// The runtimes, as the configuration names them.
const (
	CUDA      Runtime = "cuda"
	ROCr      Runtime = "rocr"
	HIP       Runtime = "hip"
	LevelZero Runtime = "ze"
	OpenCL    Runtime = "opencl"
)

// Runtimes lists them all.
var Runtimes = []Runtime{CUDA, ROCr, HIP, LevelZero, OpenCL}

// Variable returns the name of the runtime's variable.
func (r Runtime) Variable() string {
	switch r {
	case LevelZero:
		return "ZE_AFFINITY_MASK"
	case OpenCL:
		return "GPU_DEVICE_ORDINAL"
	}
	return strings.ToUpper(string(r)) + "_VISIBLE_DEVICES"
}

// BusOrder has CUDA number cards as the driver lists them, and not fastest first.
const BusOrder = "CUDA_DEVICE_ORDER=PCI_BUS_ID"

// A Viewer is the step whose view of the cards decides their numbers.
type Viewer struct {
	UID uint32
	// Confined says that the step is denied the pool's devices that it was not given.
	Confined bool
}

// Environment returns the variables that name the given GPUs, as NAME=VALUE. It
// is nil if the pool sets no such variables, so that the caller's own stay.
func (p Pool) Environment(given []api.Resource, viewer Viewer) []string {
	setsVariables := func(r api.Resource) bool { return len(p.runtimesOf(r)) > 0 }
	if !slices.ContainsFunc(given, setsVariables) && !slices.ContainsFunc(p.Resources, setsVariables) {
		return nil
	}
	environment, needsBusOrder := []string{}, false
	for _, runtime := range Runtimes {
		own := slices.DeleteFunc(slices.Clone(given), func(r api.Resource) bool { return !p.needs(r, runtime, given) })
		var names []string
		for _, r := range own {
			cards := p.cardsOf(r)
			switch {
			case len(cards) == 0 || isInstance(r):
				if viewer.Confined {
					r.Index = len(names)
				}
				names = append(names, strconv.Itoa(r.Index))
			case readsAfterROCr(runtime, cards[0].Vendor) && slices.Contains(p.runtimesOf(r), ROCr):
				for range cards {
					names = append(names, strconv.Itoa(len(names)))
				}
			default:
				more, amongOthers := p.nameCards(r, runtime, given, viewer)
				names = append(names, more...)
				needsBusOrder = needsBusOrder || amongOthers && cards[0].Vendor == api.NVIDIA
			}
		}
		if names != nil {
			environment = append(environment, runtime.Variable()+"="+strings.Join(withoutRepeats(names), ","))
		}
	}
	if needsBusOrder {
		environment = append(environment, BusOrder)
	}
	return environment
}

// needs reports whether the runtime's variable must name r, which is one of the given
// resources. A step that has both AMD and NVIDIA cards needs HIP's variable too, because HIP
// would otherwise read CUDA's.
func (p Pool) needs(r api.Resource, runtime Runtime, given []api.Resource) bool {
	if runtime == HIP && p.entryOf(r).Env == nil && p.identify(r).Vendor == api.AMD && p.runtimesOf(r) != nil {
		return slices.ContainsFunc(given, func(other api.Resource) bool { return slices.Contains(p.runtimesOf(other), CUDA) })
	}
	return slices.Contains(p.runtimesOf(r), runtime)
}

// readsAfterROCr reports whether the runtime numbers only those cards that ROCr's variable has
// selected.
func readsAfterROCr(runtime Runtime, vendor string) bool { return vendor == api.AMD && runtime != ROCr }

// nameCards returns the names of a resource's cards for one runtime. amongOthers says that the
// names are numbers, and that the numbering includes cards which the step was not given.
//
// A step that can open only its own cards gets numbers, because programs that parse the
// variable themselves often fail on a UUID.
func (p Pool) nameCards(r api.Resource, runtime Runtime, given []api.Resource, viewer Viewer) (names []string, amongOthers bool) {
	cards := p.cardsOf(r)
	vendor := cards[0].Vendor
	isGiven := func(c foundCard) bool { return slices.ContainsFunc(given, c.in) }
	var counted []string
	othersCounted, othersPossible := false, false
	for _, card := range p.cards {
		if card.Vendor != vendor {
			continue
		} else if isGiven(card) {
			counted = append(counted, card.Path)
		} else if !viewer.Confined || !p.denies(card, given) {
			// Count the card as possible even if the step cannot open it now. Its device may be
			// created, or its mode changed, while the step runs.
			if othersPossible = true; card.device != nil && (viewer.UID == 0 || *cmp.Or(card.OnlyUID, &viewer.UID) == viewer.UID) {
				counted, othersCounted = append(counted, card.Path), true
			}
		}
	}
	takesUUIDs := runtime == CUDA && vendor == api.NVIDIA || runtime == ROCr && vendor == api.AMD
	allHaveUUIDs := !slices.ContainsFunc(p.cards, func(c foundCard) bool { return c.Vendor == vendor && isGiven(c) && c.UUID == "" })
	byUUID := takesUUIDs && allHaveUUIDs && *cmp.Or(p.entryOf(r).UUIDs, &othersPossible)
	for _, card := range cards {
		if byUUID {
			names = append(names, card.UUID)
		} else {
			names = append(names, strconv.Itoa(slices.Index(counted, card.Path)))
		}
	}
	return names, othersCounted && !byUUID
}

// denies reports whether a step with the given resources is denied the device that runtimes open.
func (p Pool) denies(card foundCard, given []api.Resource) bool {
	isThatDevice := func(r api.Resource) bool { return card.device != nil && has(r, *card.device) }
	return slices.ContainsFunc(p.Resources, isThatDevice) && !slices.ContainsFunc(given, isThatDevice)
}

// runtimesOf returns the runtimes whose variables name a resource.
func (p Pool) runtimesOf(r api.Resource) []Runtime {
	switch entry := p.entryOf(r); {
	case len(r.Devices) == 0 || !entry.NamesGPUs():
		return nil
	case entry.Env != nil:
		return entry.Env
	}
	switch p.identify(r).Vendor {
	case api.NVIDIA:
		return []Runtime{CUDA}
	case api.AMD:
		return []Runtime{ROCr}
	}
	return []Runtime{CUDA, ROCr}
}

// entryOf returns the entry that a resource comes from. If a reload has taken the resource out
// of the pool, it returns an entry with the defaults.
func (p Pool) entryOf(r api.Resource) Entry {
	if at := slices.IndexFunc(p.Resources, func(other api.Resource) bool { return same(r, other) }); at >= 0 && at < len(p.origins) {
		return p.origins[at]
	}
	return Entry{Name: r.Name}
}

// withoutRepeats removes duplicates, because a runtime stops reading at a card that is named
// twice.
func withoutRepeats(names []string) (unique []string) {
	for _, name := range names {
		if !slices.Contains(unique, name) {
			unique = append(unique, name)
		}
	}
	return unique
}

// Stale lists the runtimes' variables that a step with this environment must not inherit.
func Stale(environment []string) (names []string) {
	for _, runtime := range Runtimes {
		if _, isSet := Lookup(environment, runtime); environment != nil && !isSet {
			names = append(names, runtime.Variable())
		}
	}
	return names
}

// Lookup returns the cards that an environment names for a runtime.
func Lookup(environment []string, runtime Runtime) (cards []string, isSet bool) {
	for _, entry := range environment {
		if list, found := strings.CutPrefix(entry, runtime.Variable()+"="); found {
			return strings.Split(list, ","), true
		}
	}
	return nil, false
}
