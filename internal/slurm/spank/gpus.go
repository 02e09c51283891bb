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

// nameGPUs corrects the GPU variables that Slurm has set for one task. With
// ConstrainDevices off, Slurm numbers the cards among all the node's cards. But stepmgr
// confines the task, which therefore sees only its step's cards.
func (c Callback) nameGPUs(ctx context.Context) error {
	step, err := c.Manager.Status(ctx, c.step())
	if err == nil {
		c.orderVariables(step, os.Getenv)
	}
	return err
}

func (c Callback) orderVariables(step api.Record, getenv func(string) string) {
	lacksUUIDs := slices.ContainsFunc(step.Gres, func(r api.Resource) bool { return r.UUID == "" })
	// Keep Slurm's choice of which variables to set, if the pool sets none or had to guess the vendor.
	guessed := slices.ContainsFunc(step.Gres, func(r api.Resource) bool { return r.Vendor == "" }) && sets(step, gres.CUDA) && sets(step, gres.ROCr)
	slurmChooses := step.GPUEnvironment == nil || guessed
	for _, runtime := range gres.Runtimes {
		name, list := runtime.Variable(), getenv(runtime.Variable())
		ours, places := sets(step, runtime) && !guessed, placesOf(step, list)
		switch {
		case isUUID(list) && (step.GPUEnvironment == nil || sets(step, runtime) && lacksUUIDs):
			// Keep Slurm's UUIDs. They come from the vendor's library, which also knows MIG instances.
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
	// On AMD's cards, ROCR_VISIBLE_DEVICES is applied first, and the other variables index
	// the cards that it leaves visible.
	withinROCr := runtime != gres.ROCr && sets(step, gres.ROCr) && slices.ContainsFunc(step.Gres, func(r api.Resource) bool { return r.Vendor == api.AMD })
	source := runtime
	if withinROCr || runtime == gres.HIP { // Slurm never sets HIP_VISIBLE_DEVICES.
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

// placesOf returns the position in step.Gres of each card in Slurm's list. It returns nil
// if the list names a card twice, or names a card that the step does not have.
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
