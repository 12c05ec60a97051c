package heap

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

func TestMemoryIsReturnedOnceAfterTheWorkHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allocated, releases atomic.Uint64
		worked := make(chan struct{}, 1)
		go releaseWhenQuiet(t.Context(), worked, allocated.Load, func() { releases.Add(1) })
		for burst := range uint64(2) {
			// The collections of this work are four seconds apart.
			for step := range 100 {
				if step%40 == 0 {
					wait.Nudge(worked)
				}
				allocated.Add(quietBytes / 2)
				time.Sleep(100 * time.Millisecond)
			}
			if got := releases.Load(); got != burst {
				t.Fatalf("%d releases during burst %d", got, burst)
			}
			for _, rest := range []time.Duration{2 * quietTime, time.Hour} {
				time.Sleep(rest)
				if got := releases.Load(); got != burst+1 {
					t.Fatalf("%d releases %s after burst %d", got, rest, burst)
				}
			}
		}
	})
}
