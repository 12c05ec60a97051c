// Package heap tunes the garbage collector, so that an idle daemon holds little more memory than it uses.
package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const (
	// mostHeadroom bounds how far the heap grows between collections. The ledger's copy is most of a large heap and
	// seldom changes, so such a heap need not double.
	mostHeadroom   = 48 << 20
	leastGCPercent = 10
	// realWork is how much must be allocated between two collections for memory to be returned after them.
	realWork = 4 << 20
)

// gcPercent lets a heap double, as Go does, up to mostHeadroom. A collection costs as much as the heap is large, so
// with less room each write would cost more in a larger farm.
func gcPercent(live uint64) int {
	return max(int(100*mostHeadroom/max(live, mostHeadroom)), leastGCPercent)
}

// Tune adjusts GOGC after each collection, and returns freed memory once the daemon is quiet.
func Tune(ctx context.Context) error {
	worked := make(chan struct{}, 1)
	go releaseWhenQuiet(ctx, worked, allocatedBytes, releaseAll)
	releaseAgain := time.AfterFunc(settleTime, releaseAll)
	defer releaseAgain.Stop()
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/gc/cycles/automatic:gc-cycles"}, {Name: metricAllocated},
	}
	var cycles, allocated uint64
	for {
		collected := make(chan struct{})
		runtime.AddCleanup(new(*int), func(c chan struct{}) { close(c) }, collected)
		select {
		case <-ctx.Done():
			return nil
		case <-collected:
		}
		metrics.Read(samples)
		debug.SetGCPercent(gcPercent(samples[0].Value.Uint64()))
		// Memory is returned only after real work: not after the collection that FreeOSMemory forces, nor after an
		// idle daemon's periodic one.
		if samples[1].Value.Uint64() > cycles && samples[2].Value.Uint64() > allocated+realWork {
			wait.Nudge(worked)
			releaseAgain.Reset(settleTime)
		}
		cycles, allocated = samples[1].Value.Uint64(), samples[2].Value.Uint64()
	}
}
