package rest

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"
)

func collectorIsOff() bool { return int64(metric("/gc/gogc:percent")) < 0 }

// await gives up only with the test's own timeout.
func await(reached func() bool) {
	for !reached() {
		time.Sleep(time.Millisecond)
	}
}

var garbage []byte

func TestARestFreesGarbageAndEndsWithTheNextWork(t *testing.T) {
	const burst = 64 << 20
	percent := metric("/gc/gogc:percent")
	garbage = make([]byte, burst)
	garbage = nil
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var tending sync.WaitGroup
	tending.Go(func() { TendHeap(ctx, 200*time.Millisecond) })

	await(collectorIsOff)
	if kept := metric("/memory/classes/total:bytes") - metric("/memory/classes/heap/released:bytes"); kept > burst/2 {
		t.Errorf("a resting process keeps %d bytes", kept)
	}
	if limit := metric("/gc/gomemlimit:bytes"); limit > burst {
		t.Fatalf("with the collector off, the heap may grow to %d bytes", limit)
	}
	await(func() bool {
		garbage = make([]byte, 1<<20)
		return !collectorIsOff()
	})
	await(collectorIsOff)

	cancel()
	tending.Wait()
	if now, limit := metric("/gc/gogc:percent"), metric("/gc/gomemlimit:bytes"); now != percent || limit != math.MaxInt64 {
		t.Errorf("the collector is left at %d%% and a limit of %d bytes", now, limit)
	}
}

func TestASmallHeapGetsRoomAndALargeOneItsOwnPercentage(t *testing.T) {
	const least = 25
	defer debug.SetGCPercent(debug.SetGCPercent(least))
	ctx, cancel := context.WithCancel(t.Context())
	var tending sync.WaitGroup
	defer tending.Wait()
	defer cancel()
	tending.Go(func() { TendHeap(ctx, time.Hour) })
	collectUntil := func(percent uint64) {
		await(func() bool {
			runtime.GC()
			return metric("/gc/gogc:percent") == percent
		})
	}

	garbage = nil
	collectUntil(mostPercent)
	if live, goal := metric("/gc/heap/live:bytes"), metric("/gc/heap/goal:bytes"); goal < live+busyRoom {
		t.Errorf("a heap of %d live bytes is collected at %d", live, goal)
	}
	garbage = make([]byte, 64<<20)
	collectUntil(least)
	garbage = nil
	collectUntil(mostPercent)
}
