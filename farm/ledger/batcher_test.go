package ledger

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

// heldBatcher answers each batch with its own requests, once release yields.
type heldBatcher struct {
	batcher[int, []int]
	release chan struct{}
}

func newHeldBatcher() *heldBatcher {
	held := &heldBatcher{release: make(chan struct{})}
	held.send = func(ctx context.Context, requests []int) []int {
		select {
		case <-held.release:
		case <-ctx.Done():
		}
		return requests
	}
	return held
}

// start makes a call, and returns once it waits. The channel yields the batch that it was answered with.
func (h *heldBatcher) start(ctx context.Context, t *testing.T, request int) <-chan []int {
	answered := make(chan []int, 1)
	go func() {
		batch, position, err := h.call(ctx, request)
		if err == nil && batch[position] != request {
			t.Errorf("request %d is said to be at %d of %v", request, position, batch)
		}
		answered <- batch
	}()
	synctest.Wait()
	return answered
}

func TestACallJoinsOnlyABatchThatIsNotYetSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := newHeldBatcher()
		first := held.start(t.Context(), t, 1)
		second, third := held.start(t.Context(), t, 2), held.start(t.Context(), t, 3)
		held.release <- struct{}{}
		synctest.Wait()
		fourth := held.start(t.Context(), t, 4)
		close(held.release)
		got := [][]int{<-first, <-second, <-third, <-fourth}
		if !slices.EqualFunc(got, [][]int{{1}, {2, 3}, {2, 3}, {4}}, slices.Equal) {
			t.Errorf("the calls went in %v", got)
		}
	})
}

func TestNoBatchGrowsPastItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := newHeldBatcher()
		var calls []<-chan []int
		for request := range 3 * maxBatch {
			calls = append(calls, held.start(t.Context(), t, request))
		}
		close(held.release)
		largest := 0
		for _, answered := range calls {
			largest = max(largest, len(<-answered))
		}
		if largest != maxBatch {
			t.Errorf("the largest batch has %d requests", largest)
		}
	})
}

func TestACallerThatLeavesFailsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held := newHeldBatcher()
		held.start(t.Context(), t, 1)
		impatient, leave := context.WithCancel(t.Context())
		left, stayed := held.start(impatient, t, 2), held.start(t.Context(), t, 3)
		held.release <- struct{}{}
		leave()
		synctest.Wait()
		if batch := <-left; batch != nil || len(stayed) > 0 {
			t.Fatalf("the caller that left got %v, and %d answers came for the other", batch, len(stayed))
		}
		close(held.release)
		if batch := <-stayed; !slices.Contains(batch, 3) {
			t.Errorf("the caller that stayed got %v", batch)
		}
	})
}

func TestABatchThatHangsHoldsUpNoOtherAndEndsWithItsCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging sync.WaitGroup
		hangs := batcher[bool, bool]{send: func(ctx context.Context, requests []bool) bool {
			if requests[0] {
				hanging.Add(1)
				defer hanging.Done()
				<-ctx.Done()
			}
			return true
		}}
		impatient, leave := context.WithCancel(t.Context())
		go func() {
			if _, _, err := hangs.call(impatient, true); !errors.Is(err, context.Canceled) {
				t.Errorf("the call that hangs gave %v", err)
			}
		}()
		synctest.Wait()
		if answered, _, err := hangs.call(t.Context(), false); !answered {
			t.Errorf("the next call gave %v", err)
		}
		leave()
		hanging.Wait()
	})
}
