package rest

import (
	"context"
	"math"
	"runtime/metrics"
	"sync"
	"testing"
	"time"
)

func read(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func collectorIsOff() bool { return int64(read("/gc/gogc:percent")) < 0 }

// await gives up only with the test's own timeout.
func await(reached func() bool) {
	for !reached() {
		time.Sleep(time.Millisecond)
	}
}

var garbage []byte

func TestARestFreesGarbageAndEndsWithTheNextWork(t *testing.T) {
	const burst = 64 << 20
	percent := read("/gc/gogc:percent")
	garbage = make([]byte, burst)
	garbage = nil
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var tending sync.WaitGroup
	tending.Go(func() { TendHeap(ctx, 200*time.Millisecond) })

	await(collectorIsOff)
	if kept := read("/memory/classes/total:bytes") - read("/memory/classes/heap/released:bytes"); kept > burst/2 {
		t.Errorf("a resting process keeps %d bytes", kept)
	}
	if limit := read("/gc/gomemlimit:bytes"); limit > burst {
		t.Fatalf("with the collector off, the heap may grow to %d bytes", limit)
	}
	await(func() bool {
		garbage = make([]byte, 1<<20)
		return !collectorIsOff()
	})
	await(collectorIsOff)

	cancel()
	tending.Wait()
	if now, limit := read("/gc/gogc:percent"), read("/gc/gomemlimit:bytes"); now != percent || limit != math.MaxInt64 {
		t.Errorf("the collector is left at %d%% and a limit of %d bytes", now, limit)
	}
}
