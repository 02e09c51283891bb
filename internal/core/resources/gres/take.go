package gres

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/stepmgr/stepmgr/api"
)

// A Holding is a resource, or a part of one, and who has it.
type Holding struct {
	Holder   string
	Resource api.Resource
}

// Free returns how much of r is left, and who has the rest.
func Free(r api.Resource, held []Holding) (free uint64, holders []string) {
	free = r.Count
	for _, h := range held {
		switch {
		case same(r, h.Resource):
			free -= min(free, h.Resource.Count)
		case excludes(r, h.Resource):
			free = 0
		default:
			continue
		}
		if !slices.Contains(holders, h.Holder) {
			holders = append(holders, h.Holder)
		}
	}
	return free, holders
}

// A Shortage says that a request cannot be met. If it has no Holders, the request can never be
// met.
type Shortage struct {
	Item        Item
	Total, Free uint64
	Holders     []string
}

func (s Shortage) Error() string {
	return fmt.Sprintf("%s: %d of %d free", s.Item, s.Free, s.Total)
}

// Matches reports whether r is of the kind that the item names.
func (i Item) Matches(r api.Resource) bool {
	return i.Name == r.Name && (i.Type == "" || i.Type == r.Type) && (!i.Named || i.Index == r.Index)
}

// Take picks what a request asks for from the resources on offer: all of it, or
// nothing. The error is a Shortage.
func Take(offer []api.Resource, held []Holding, request Request) ([]api.Resource, error) {
	taken, err := take(offer, held, request)
	if err != nil {
		// If the request would fail on an idle node too, report that, and name no holders.
		if _, never := take(offer, nil, request); never != nil {
			return nil, never
		}
	}
	return taken, err
}

func take(offer []api.Resource, held []Holding, request Request) ([]api.Resource, error) {
	// Serve the items with an index or a type first, so that an item for any type does not take
	// what they need.
	request = slices.Clone(request)
	slices.SortStableFunc(request, func(a, b Item) int {
		if a.Named == b.Named {
			return cmp.Compare(b.Type, a.Type)
		} else if a.Named {
			return -1
		}
		return 1
	})
	held = slices.Clone(held)
	taken := []api.Resource{}
	for _, item := range request {
		short := Shortage{Item: item}
		for _, r := range offer {
			if !item.Matches(r) || short.Free == item.Count {
				continue
			}
			free, holders := Free(r, held)
			short.Holders = append(short.Holders, holders...)
			// All the shares of an item must come from one device.
			if divided := len(r.Devices) > 0 && r.Count > 1; divided && free < item.Count {
				short.Total = max(short.Total, r.Count)
				continue
			}
			short.Total += r.Count
			if r.Count = min(free, item.Count-short.Free); r.Count > 0 {
				short.Free += r.Count
				taken, held = append(taken, r), append(held, Holding{Resource: r})
			}
		}
		if short.Free < item.Count {
			slices.Sort(short.Holders)
			short.Holders = slices.DeleteFunc(slices.Compact(short.Holders), func(id string) bool { return id == "" })
			return nil, short
		}
	}
	slices.SortStableFunc(taken, func(a, b api.Resource) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Index-b.Index) })
	return taken, nil
}

// Count adds up the resources of an item's kind.
func Count(item Item, resources []api.Resource) (count uint64) {
	for _, r := range resources {
		if item.Matches(r) {
			count += r.Count
		}
	}
	return count
}

// Kinds lists the distinct kinds of the resources, as NAME or NAME:TYPE.
func Kinds(resources []api.Resource) []string {
	var kinds []string
	for _, r := range resources {
		kinds = append(kinds, Kind(r.Name, r.Type))
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}
