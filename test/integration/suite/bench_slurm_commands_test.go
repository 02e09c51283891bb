//go:build guest

package suite

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/test/bench"
)

// A listing is what one of Slurm's commands has cost, and how much it has printed.
type listing struct {
	took  time.Duration
	lines int
	// relative divides by the time of "stepmgr --version", since the guest's speed drifts.
	relative float64
}

func timeListings(b *testing.B, commands []string) (listings []listing) {
	for _, command := range commands {
		line := slurmCommands + "/" + command
		took := interleave(b, 9, bench.Whole(b, line), bench.Whole(b, binary+" --version"))
		listings = append(listings, listing{took[0], strings.Count(sh(b, line).expect(b, 0).stdout, "\n"), float64(took[0]) / float64(took[1])})
	}
	return listings
}

func compareListings(state string, commands []string, few, many []listing) {
	for i, command := range commands {
		growth := float64(many[i].lines) / float64(few[i].lines)
		bench.Row(fmt.Sprintf("`%s`, %s jobs", command, state), many[i].relative/few[i].relative/growth, 1,
			fmt.Sprintf("%d ms for %d lines, %d ms for %d", many[i].took.Milliseconds(), many[i].lines, few[i].took.Milliseconds(), few[i].lines))
	}
}

// BenchmarkSlurmCommands divides the growth of a command's time, from 1,000 jobs to 10,000, by that of its output.
func BenchmarkSlurmCommands(b *testing.B) {
	withHeldLicence(b)
	first := submit(b, "--gres licence", "true")
	ofPending := []string{"squeue -h", "sacct -n", "squeue -h -j " + first, "squeue -t R"}
	ofFinished := []string{"sacct -n", "sacct -n -j " + first}
	cancelAll := func() { mustSh(b, slurmCommands+"/scancel -t PENDING") }

	fillQueue(1000 - 1)
	fewPending := timeListings(b, ofPending)
	cancelAll()
	fewFinished := timeListings(b, ofFinished)

	first = submit(b, "--gres licence", "true")
	fillQueue(10_000 - 1)
	equal(b, "pending jobs", queueState(b).Pending, 10_000)
	ofPending[2] = "squeue -h -j " + first
	compareListings("pending", ofPending, fewPending, timeListings(b, ofPending))
	cancelAll()
	equal(b, "the last job's state", status(b, first).State, api.Cancelled)
	compareListings("finished", ofFinished, fewFinished, timeListings(b, ofFinished))
}
