package ledger

import (
	"context"
	"sync"
	"time"
)

const (
	// maxBatch is as many entries as raft stores at once.
	maxBatch = 64
	// batchPatience is how long a batch waits for the answer to the one before. It is bounded so that one
	// connection that hangs does not hold up every later call.
	batchPatience = 100 * time.Millisecond
)

// batcher sends the calls that come while one message is under way together in the next. A call that finds none under
// way is sent at once. No call joins a message that has been sent, so each answer is later than its call.
type batcher[Request, Answer any] struct {
	// send's context ends when no caller waits any longer.
	send func(context.Context, []Request) Answer

	mu sync.Mutex
	// open is the batch that takes calls, and may be nil. lastAnswered belongs to the one that was closed last.
	open         *batch[Request, Answer]
	lastAnswered <-chan struct{}
}

type batch[Request, Answer any] struct {
	requests []Request
	// waiting counts the callers. The last to leave calls abandon.
	waiting int
	abandon context.CancelFunc

	answered chan struct{}
	answer   Answer
}

// call returns the answer to a whole batch, and the request's position in it. It fails only when the context ends,
// and the request may then have been sent, or be sent still.
func (b *batcher[Request, Answer]) call(ctx context.Context, request Request) (answer Answer, position int, err error) {
	joined, position := b.join(request)
	defer b.leave(joined)
	select {
	case <-joined.answered:
		return joined.answer, position, nil
	case <-ctx.Done():
		return answer, position, ctx.Err()
	}
}

func (b *batcher[Request, Answer]) join(request Request) (joined *batch[Request, Answer], position int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil || len(b.open.requests) == maxBatch {
		ctx, abandon := context.WithCancel(context.Background())
		b.open = &batch[Request, Answer]{abandon: abandon, answered: make(chan struct{})}
		go b.sendAfter(ctx, b.lastAnswered, b.open)
	}
	b.open.requests = append(b.open.requests, request)
	b.open.waiting++
	return b.open, len(b.open.requests) - 1
}

func (b *batcher[Request, Answer]) leave(joined *batch[Request, Answer]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	joined.waiting--
	if joined.waiting > 0 {
		return
	}
	joined.abandon()
	if b.open == joined {
		b.open = nil
	}
}

func (b *batcher[Request, Answer]) sendAfter(ctx context.Context, previous <-chan struct{}, next *batch[Request, Answer]) {
	defer close(next.answered)
	if previous != nil {
		select {
		case <-previous:
		case <-time.After(batchPatience):
		case <-ctx.Done():
			return
		}
	}
	b.closeToCalls(next)
	next.answer = b.send(ctx, next.requests)
}

func (b *batcher[Request, Answer]) closeToCalls(next *batch[Request, Answer]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == next {
		b.open = nil
	}
	b.lastAnswered = next.answered
}
