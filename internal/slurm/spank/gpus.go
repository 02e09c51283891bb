package spank

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/internal/core/resources/gres"
)

// nameGPUs corrects the variables that Slurm has set for one task. Without its own
// ConstrainDevices, Slurm counts all the node's cards, and a confined task cannot.
func (c Callback) nameGPUs(ctx context.Context) error {
	step, err := c.Manager.Status(ctx, c.step())
	if err == nil {
		c.orderVariables(step, os.Getenv)
	}
	return err
}

func (c Callback) orderVariables(step api.Record, getenv func(string) string) {
	lacksUUIDs := slices.ContainsFunc(step.Gres, func(r api.Resource) bool { return r.UUID == "" })
	// Slurm's choice of variables stands where the pool sets none, or has had to guess.
	guessed := slices.ContainsFunc(step.Gres, func(r api.Resource) bool { return r.Vendor == "" }) && sets(step, gres.CUDA) && sets(step, gres.ROCr)
	slurmChooses := step.GPUEnvironment == nil || guessed
	for _, runtime := range gres.Runtimes {
		name, list := runtime.Variable(), getenv(runtime.Variable())
		ours, places := sets(step, runtime) && !guessed, placesOf(step, list)
		switch {
		case isUUID(list) && (step.GPUEnvironment == nil || sets(step, runtime) && lacksUUIDs):
			// Slurm has these from the vendor's library, which also knows MIG instances.
		case ours:
			c.order("setenv", name+"="+strings.Join(cardsOfTask(step, runtime, getenv), ","))
		case places != nil && (slurmChooses || !c.CanUnset):
			c.order("setenv", name+"="+joinNumbers(places))
		case list != "" && step.GPUEnvironment != nil && c.CanUnset:
			c.order("unsetenv", name)
		}
	}
	if slices.Contains(step.GPUEnvironment, gres.BusOrder) {
		c.order("setenv", gres.BusOrder)
	}
}

func sets(step api.Record, runtime gres.Runtime) bool {
	_, isSet := gres.Lookup(step.GPUEnvironment, runtime)
	return isSet
}

func isUUID(list string) bool {
	return strings.HasPrefix(list, "GPU-") || strings.HasPrefix(list, "MIG-")
}

// cardsOfTask narrows the step's cards to those that --gpu-bind has left to the task.
func cardsOfTask(step api.Record, runtime gres.Runtime, getenv func(string) string) []string {
	cards, _ := gres.Lookup(step.GPUEnvironment, runtime)
	// ROCr's variable comes first on AMD's cards, and the others count within it.
	withinROCr := runtime != gres.ROCr && sets(step, gres.ROCr) && slices.ContainsFunc(step.Gres, func(r api.Resource) bool { return r.Vendor == api.AMD })
	source := runtime
	if withinROCr || runtime == gres.HIP { // Slurm never sets HIP's.
		source = gres.ROCr
	}
	places := placesOf(step, getenv(source.Variable()))
	if places == nil || len(cards) != len(step.Gres) {
		return cards
	} else if withinROCr {
		return cards[:len(places)]
	}
	own := make([]string, len(places))
	for i, place := range places {
		own[i] = cards[place]
	}
	return own
}

// placesOf finds each card of Slurm's list among the step's. It returns nil unless
// the list names each of them once at most, and no other.
func placesOf(step api.Record, list string) (places []int) {
	for card := range strings.SplitSeq(list, ",") {
		place := slices.IndexFunc(step.Gres, func(r api.Resource) bool { return card == strconv.Itoa(r.Index) || card != "" && card == r.UUID })
		if place < 0 || slices.Contains(places, place) {
			return nil
		}
		places = append(places, place)
	}
	return places
}

func joinNumbers(numbers []int) string {
	texts := make([]string, len(numbers))
	for i, number := range numbers {
		texts[i] = strconv.Itoa(number)
	}
	return strings.Join(texts, ",")
}
