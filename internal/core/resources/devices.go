package resources

import (
	"errors"
	"fmt"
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
	} else if c.Request.Node.Private {
		where, remedy = "your own manager", "ask an administrator to run stepmgr.service and add you to the stepmgr group"
	}
	// Whoever names the devices of two holders has decided that they share them.
	rivals := slices.DeleteFunc(l.holders(isRival), func(h *Holding) bool {
		return h.Requester == c.Requester && request.Named() && limits.Gres(h.Limits).Named()
	})
	taken, err := gres.Take(offer, gresOf(rivals), request)
	short, _ := errors.AsType[gres.Shortage](err)
	switch {
	case err == nil:
		return taken, nil
	case len(short.Holders) > 0:
		return nil, takenBy(fmt.Sprintf("--gres %s: %s has %d of %d free", short.Item, where, short.Free, short.Total), short.Holders)
	case short.Total > 0:
		return nil, api.Errorf(api.InvalidArgument, "--gres %s is more than %s can give, even with nothing held; %s", request, where, remedy)
	}
	has := "none at all"
	if kinds := gres.Kinds(offer); len(kinds) > 0 {
		has = "only " + strings.Join(kinds, ", ")
	}
	return nil, api.Errorf(api.InvalidArgument, "--gres %s: %s has %s; %s", short.Item, where, has, remedy)
}
