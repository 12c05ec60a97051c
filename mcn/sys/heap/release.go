package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

// The daemon is quiet once it has allocated less than quietBytes in quietTime. The time since the last collection
// would not tell: a large heap is collected seldom even while the work goes on.
const (
	quietTime  = time.Second
	quietBytes = 1 << 20
)

// settleTime is how long after a burst's last collection memory is returned once more. What follows a burst, such as
// the removal of a pod, leaves garbage too, and often too little to start a collection.
const settleTime = 20 * time.Second

const metricAllocated = "/gc/heap/allocs:bytes"

// releaseWhenQuiet calls release once after each burst of work. The runtime would otherwise keep the freed memory.
func releaseWhenQuiet(ctx context.Context, worked <-chan struct{}, allocated func() uint64, release func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-worked:
		}
		for busy := true; busy; {
			before := allocated()
			wait.Sleep(ctx, quietTime)
			if ctx.Err() != nil {
				return
			}
			busy = allocated()-before >= quietBytes
		}
		// Work that was reported during the wait belongs to the burst that has just ended.
		select {
		case <-worked:
		default:
		}
		release()
	}
}

func allocatedBytes() uint64 {
	sample := []metrics.Sample{{Name: metricAllocated}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// releaseAll collects twice, because the buffers in a sync.Pool outlive one collection.
func releaseAll() {
	runtime.GC()
	debug.FreeOSMemory()
}
