// Package rest reduces the memory and CPU time that a mostly idle process uses. A process
// "rests" while its garbage collector is switched off for that purpose.
package rest

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// After is how long a process must have been quiet before it rests. It is longer than the
	// pause between two rounds of memory samples, so that no rest begins between them.
	After = 10 * time.Second
	// leastRoom is what a resting process may allocate before its next collection, however small its heap is.
	leastRoom = 2 << 20
	// busyRoom is the same for a process that is at work. A step allocates about 1 MB in the
	// manager, which would otherwise collect its small heap once or twice for each step.
	busyRoom = 6 << 20
	// mostPercent bounds the setting that gives that room, because Go lets any heap grow to at
	// least that percentage of 4 MB.
	mostPercent = 200
)

// TendHeap collects the garbage and returns the free heap to the system whenever there has been
// no collection for the duration quiet. At other times it keeps a small heap from being
// collected too often. It returns when ctx ends. Call it only once in a process, after setting
// the collector's percentage for a large heap.
//
// By itself, Go keeps free memory for minutes, and marks the whole heap every two minutes even
// if nothing has been allocated. Only switching the collector off stops that. So TendHeap
// switches it off, and sets a memory limit, which triggers the next collection. After that
// collection, it restores the earlier settings.
func TendHeap(ctx context.Context, quiet time.Duration) {
	least := debug.SetGCPercent(mostPercent)
	defer debug.SetGCPercent(least)
	for {
		collected := nextCollection()
		debug.SetGCPercent(busyPercent(least, metric("/gc/heap/live:bytes")))
		select {
		case <-ctx.Done():
			return
		case <-collected:
		case <-time.After(quiet):
			restUntilCollection(ctx)
		}
	}
}

// busyPercent returns the collector's percentage for a heap with so many live bytes.
func busyPercent(least int, live uint64) int {
	return max(least, int(min(100*busyRoom/max(live, 1), mostPercent)))
}

func metric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func restUntilCollection(ctx context.Context) {
	debug.FreeOSMemory()
	collected := nextCollection()
	total, released, live := metric("/memory/classes/total:bytes"), metric("/memory/classes/heap/released:bytes"), metric("/gc/heap/live:bytes")
	// A negative limit only asks for the one in force.
	limit := min(debug.SetMemoryLimit(-1), int64(total-released+max(live/2, leastRoom)))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	select {
	case <-ctx.Done():
	case <-collected:
	}
}

// nextCollection returns a channel that is closed after the next collection.
func nextCollection() <-chan struct{} {
	collected := make(chan struct{})
	// The object contains a pointer, so that Go does not pack it together with other tiny
	// objects that could keep it alive.
	runtime.AddCleanup(new(*byte), func(collected chan struct{}) { close(collected) }, collected)
	return collected
}
