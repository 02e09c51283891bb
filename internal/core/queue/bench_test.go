package queue_test

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

// crowded returns a full node with 10,000 pending jobs of 8 users, and the id of the last.
func crowded(b *testing.B, mixed bool) (*world, string) {
	w, dice := newWorld(b, amount{64, 256, 8}), rand.New(rand.NewPCG(1, 1))
	w.submit(alice, amount{mem: 1}.limits(longest), array("1-64"))
	for i := range 10_000 {
		asked := amount{gpus: 1}.limits(longest)
		if mixed {
			asked = amount{dice.IntN(16), dice.IntN(64), dice.IntN(3)}.limits(longest)
		}
		must(b, w.offer(w.newSubmission(alice+uint32(i%8), asked)))
	}
	w.settle()
	return w, strconv.Itoa(w.numbers)
}

// The manager's lock is held for each of these.
func BenchmarkWithManyPending(b *testing.B) {
	for name, mixed := range map[string]bool{"alike": false, "mixed": true} {
		w, last := crowded(b, mixed)
		b.Run("pass/"+name, func(b *testing.B) {
			for b.Loop() {
				w.q.Schedule(w.now)
			}
		})
		b.Run("forecast/"+name, func(b *testing.B) {
			for b.Loop() {
				w.q.Forecast(w.now, w.find(last))
			}
		})
	}
}
