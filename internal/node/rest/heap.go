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
)

// TendHeap collects the garbage and returns the free heap to the system whenever there has been
// no collection for the duration quiet. It returns when ctx ends. Call it only once in a
// process.
//
// By itself, Go keeps free memory for minutes, and marks the whole heap every two minutes even
// if nothing has been allocated. Only switching the collector off stops that. So TendHeap
// switches it off, and sets a memory limit, which triggers the next collection. After that
// collection, it restores the earlier settings.
func TendHeap(ctx context.Context, quiet time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-nextCollection():
		case <-time.After(quiet):
			restUntilCollection(ctx)
		}
	}
}

func restUntilCollection(ctx context.Context) {
	debug.FreeOSMemory()
	collected := nextCollection()
	read := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}, {Name: "/gc/heap/live:bytes"}}
	metrics.Read(read)
	total, released, live := read[0].Value.Uint64(), read[1].Value.Uint64(), read[2].Value.Uint64()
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
