package daemon

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// By default Go lets the heap double between collections. The ledger's copy
// is most of a large heap and seldom changes, so far less room than that will do.
const (
	heapHeadroom   = 12 << 20
	leastGCPercent = 20
)

func wireMemory(n *node) error {
	if os.Getenv("GOGC") == "" {
		n.run("memory", fitHeadroom)
	}
	return nil
}

// fitHeadroom sets the collector's pace after each collection.
func fitHeadroom(ctx context.Context) error {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	for {
		collected := make(chan struct{})
		runtime.AddCleanup(new(*int), func(c chan struct{}) { close(c) }, collected)
		select {
		case <-ctx.Done():
			return nil
		case <-collected:
		}
		metrics.Read(live)
		percent := 100 * heapHeadroom / max(live[0].Value.Uint64(), heapHeadroom)
		debug.SetGCPercent(max(int(percent), leastGCPercent))
	}
}
