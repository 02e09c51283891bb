package resources

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
	"github.com/stepmgr/stepmgr/internal/core/resources/limits"
)

func gresOf(holdings []*Holding) (held []gres.Holding) {
	for _, h := range holdings {
		for _, resource := range h.Gres {
			held = append(held, gres.Holding{Holder: h.Name, Resource: resource})
		}
	}
	return held
}

// assignGres picks the devices of a new job or step. A step without --gres can
// use all of its job's.
func (l *Ledger) assignGres(c Claim) ([]api.Resource, error) {
	request, pool := limits.Gres(c.Request.Limits), c.Request.Node.Pool
	switch {
	case !c.isJob() && c.Request.Limits.Gres == nil:
		return l.holdings[c.JobKey].Gres, nil
	case len(request) == 0:
		return []api.Resource{}, nil
	}
	if fault := pool.Fault(request); fault != nil {
		return nil, api.Errorf(api.Unenforceable, "%v; load its driver, or correct gres in the configuration", fault)
	}
	offer, where, isRival := pool.Resources, "the node", (*Holding).isJob
	remedy := "\"stepmgr node\" shows the pool, which gres in the configuration defines"
	if !c.isJob() {
		offer, where, remedy = l.holdings[c.JobKey].Gres, "the job", "a step takes from what its job was given with --gres"
		isRival = func(h *Holding) bool { return h.JobKey == c.JobKey && !h.isJob() && h.Limits.Gres != nil }
		if c.Request.Node.InSlurm {
			remedy = "a step takes from the GPUs that Slurm has confined its caller to, which needs --gres in Slurm and ConstrainDevices in cgroup.conf"
		}
	} else if c.Request.Node.Private {
		where, remedy = "your own manager", "ask an administrator to run stepmgr.service and add you to the stepmgr group"
	}
	// If one user has named the same devices by index for two holders, that user wants them
	// shared.
	rivals := slices.DeleteFunc(l.holders(c, isRival), func(h *Holding) bool {
		return !c.Request.Queued && h.Requester == c.Requester && request.Named() && limits.Gres(h.Limits).Named()
	})
	given, err := gres.Take(offer, gresOf(rivals), request)
	short, _ := errors.AsType[gres.Shortage](err)
	switch {
	case err == nil:
		return given, nil
	case len(short.Holders) > 0:
		return nil, takenBy(fmt.Sprintf("--gres %s: %s has %d of %d free", short.Item, where, short.Free, short.Total), short.Holders)
	case short.Total > 0:
		return nil, api.Errorf(api.InvalidArgument, "--gres %s is more than %s can give, even with nothing held: it has %s; %s",
			request, where, strings.Join(totals(offer, short.Item.Name), ", "), remedy)
	}
	has := "none at all"
	if kinds := kindsLike(offer, short.Item); len(kinds) > 0 {
		has = "only " + strings.Join(kinds, ", ")
	}
	return nil, api.Errorf(api.InvalidArgument, "--gres %s: %s has %s; %s", short.Item, where, has, cmp.Or(likelyMistake(short.Item), remedy))
}

// totals lists how many there are of each type of one name, as requests.
func totals(offer []api.Resource, name string) (items []string) {
	counts := map[string]uint64{}
	for _, r := range offer {
		if r.Name == name {
			counts[r.Type] += r.Count
		}
	}
	for _, typ := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, gres.Item{Name: name, Type: typ, Count: counts[typ]}.String())
	}
	return items
}

// kindsLike lists the kinds of resource on offer. If the item asks for an index, it lists the
// indices instead.
func kindsLike(offer []api.Resource, item gres.Item) (kinds []string) {
	for _, r := range offer {
		if item.Named && r.Name == item.Name {
			kinds = append(kinds, gres.IndexOf(r))
		}
	}
	if kinds == nil {
		return gres.Kinds(offer)
	}
	return kinds
}

// likelyMistake explains a number that was read as a name or a type, or returns "".
func likelyMistake(item gres.Item) string {
	isNumber := func(text string) bool { return text != "" && strings.Trim(text, "+.0123456789") == "" }
	switch {
	case isNumber(item.Name):
		return "a number needs a name before it: gpu:2 takes any two cards, and gpu@0,gpu@1 takes those two"
	case isNumber(item.Type):
		return item.Type + " was read as a type, since a count is a whole number"
	}
	return ""
}
