package store

import (
	"cmp"
	"errors"
	"slices"
	"sort"
	"sync"

	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// ErrTooOld reports that the changes after a revision are no longer all remembered.
var ErrTooOld = errors.New("the revision is too old")

// These bound the size of the recent changes before compression: those of one kind, and all together.
// The last batch is kept whatever its size.
const (
	kindHistoryBytes = 4 << 20
	historyBytes     = 12 << 20
)

// recentBytes is about how much of a kind's history is left uncompressed, for the watchers that are a little behind.
const recentBytes = 16 << 10

// Event is one remembered change. It stays encoded until a watcher asks for it.
type Event struct {
	Type     *state.Type
	Key      string
	Revision uint64

	value, previous []byte
	// among is set for an event out of a block, and keeps that block open for other readers.
	among *[]Event
}

// Objects decodes the object before and after the change, both at the change's
// revision. The first is nil for a creation, and the second for a deletion.
func (e Event) Objects() (before, after state.Object, err error) {
	if e.previous != nil {
		before, err = e.Type.Decode(e.previous, e.Revision)
	}
	if err == nil && e.value != nil {
		after, err = e.Type.Decode(e.value, e.Revision)
	}
	return before, after, err
}

// Forms tells how a custom object was stored before and after the change.
func (e Event) Forms() (before, after state.Form) {
	return state.FormOf(e.previous), state.FormOf(e.value)
}

// Size is the memory that the event takes while it is not compressed.
func (e Event) Size() int { return len(e.value) + len(e.previous) + 128 }

// kindHistory holds every change to one kind after floor: the older ones in blocks, and the rest in events.
type kindHistory struct {
	floor  uint64
	blocks []*block
	events []Event
	// bytes is the size of them all, and looseBytes that of the events.
	bytes, looseBytes int
}

// nextToDrop is the last revision that dropOldest would forget.
func (k *kindHistory) nextToDrop() uint64 {
	if len(k.blocks) > 0 {
		return k.blocks[0].last
	}
	return k.events[0].Revision
}

func (k *kindHistory) dropOldest() {
	k.floor = k.nextToDrop()
	if len(k.blocks) > 0 {
		k.bytes -= k.blocks[0].bytes
		k.blocks = slices.Delete(k.blocks, 0, 1)
		return
	}
	k.bytes -= k.events[0].Size()
	k.looseBytes -= k.events[0].Size()
	k.events[0] = Event{}
	k.events = k.events[1:]
}

// compress moves the older events into blocks. It holds a lock only to put each block in their place, so its caller
// must be the history's one writer.
func (k *kindHistory) compress(readers sync.Locker) {
	for k.looseBytes >= blockBytes+recentBytes {
		b := newBlock(k.events)
		readers.Lock()
		k.blocks = append(k.blocks, b)
		k.looseBytes -= b.bytes
		clear(k.events[:b.count])
		k.events = k.events[b.count:]
		readers.Unlock()
	}
}

// history holds the recent changes of each kind apart, so that a kind that changes much pushes out only its own.
type history struct {
	// start is the revision at which the history began, and so the floor of a kind that has not changed since.
	start uint64
	// kinds are by bucket, so that a watcher can read the last deletions of a kind whose definition has gone.
	kinds map[string]*kindHistory
}

// add remembers a batch of changes, whatever its size, and forgets older ones to make up for it.
func (h *history) add(before, after *state.Schema, changes []txn.Change) {
	if h.kinds == nil {
		h.kinds = map[string]*kindHistory{}
	}
	h.trim()
	for _, change := range changes {
		t := cmp.Or(after.InBucket(change.Bucket), before.InBucket(change.Bucket))
		if t == nil {
			continue
		}
		if h.kinds[change.Bucket] == nil {
			h.kinds[change.Bucket] = &kindHistory{floor: h.start}
		}
		kind := h.kinds[change.Bucket]
		event := Event{Type: t, Key: change.Name, Revision: change.Revision, value: change.Value, previous: change.Previous}
		kind.events = append(kind.events, event)
		kind.bytes += event.Size()
		kind.looseBytes += event.Size()
		for kind.bytes > kindHistoryBytes && kind.nextToDrop() < changes[0].Revision {
			kind.dropOldest()
		}
	}
}

// trim brings the total within historyBytes, always at the cost of the kind that holds the most.
func (h *history) trim() {
	for {
		total, largest := 0, &kindHistory{}
		for _, kind := range h.kinds {
			total += kind.bytes
			if kind.bytes > largest.bytes {
				largest = kind
			}
		}
		if total <= historyBytes {
			return
		}
		largest.dropOldest()
	}
}

// Since returns the changes to one type after a revision, and the revision to ask from next.
func (r *Replica) Since(t *state.Type, revision uint64) ([]Event, uint64, error) {
	blocks, recent, next, err := r.remembered(t, revision)
	if err != nil || len(blocks) == 0 {
		return recent, next, err
	}
	var events []Event
	for _, b := range blocks {
		events = append(events, eventsAfter(b.events(), revision)...)
	}
	return append(events, recent...), next, nil
}

// remembered is the part of Since that needs the lock.
func (r *Replica) remembered(t *state.Type, revision uint64) (blocks []*block, recent []Event, next uint64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind := r.history.kinds[t.Bucket()]
	if kind == nil {
		kind = &kindHistory{floor: r.history.start}
	}
	if revision < kind.floor {
		return nil, nil, 0, ErrTooOld
	}
	first := sort.Search(len(kind.blocks), func(i int) bool { return kind.blocks[i].last > revision })
	blocks = slices.Clone(kind.blocks[first:])
	recent = slices.Clone(eventsAfter(kind.events, revision))
	return blocks, recent, max(revision, r.view.Revision()), nil
}

func eventsAfter(events []Event, revision uint64) []Event {
	first := sort.Search(len(events), func(i int) bool { return events[i].Revision > revision })
	return events[first:]
}
