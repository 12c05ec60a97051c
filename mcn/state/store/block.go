package store

import (
	"bytes"
	"encoding/binary"
	"sync"
	"weak"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// blockBytes is the size at which a block takes no more events. The compressor looks back no further.
const blockBytes = 64 << 10

// block is a run of one type's events, compressed together. Each repeats most of those before it, so little is left.
type block struct {
	typ    *state.Type
	packed state.Packed
	// last is the revision of the last event, and bytes the sum of the events' sizes.
	last         uint64
	count, bytes int

	mu sync.Mutex
	// opened is shared by all who read the block at one time, so that many watchers take no more memory than one.
	opened weak.Pointer[[]Event]
}

// newBlock takes as many of the first events as make a block.
func newBlock(events []Event) *block {
	b := &block{typ: events[0].Type}
	for b.count < len(events) && b.bytes < blockBytes && events[b.count].Type == b.typ {
		b.bytes += events[b.count].Size()
		b.last = events[b.count].Revision
		b.count++
	}
	data := make([]byte, 0, b.bytes)
	for _, event := range events[:b.count] {
		data = binary.AppendUvarint(data, event.Revision)
		for _, field := range [][]byte{[]byte(event.Key), event.previous, event.value} {
			data = binary.AppendUvarint(data, uint64(len(field)))
			data = append(data, field...)
		}
	}
	b.packed = state.Pack(data)
	return b
}

// events returns a list that the caller must not change.
func (b *block) events() []Event {
	b.mu.Lock()
	defer b.mu.Unlock()
	if opened := b.opened.Value(); opened != nil {
		return *opened
	}
	var rest blockReader
	_ = b.packed.Open(func(data []byte) error { // it was compressed by this process
		rest = bytes.Clone(data)
		return nil
	})
	events := make([]Event, b.count)
	for i := range events {
		event := &events[i]
		event.Type, event.among = b.typ, &events
		event.Revision = rest.number()
		event.Key = string(rest.field())
		event.previous = rest.field()
		event.value = rest.field()
	}
	b.opened = weak.Make(&events)
	return events
}

// blockReader is what is left to read of a block.
type blockReader []byte

func (r *blockReader) number() uint64 {
	number, length := binary.Uvarint(*r)
	*r = (*r)[length:]
	return number
}

// field returns nil for an empty one. No stored object is empty.
func (r *blockReader) field() []byte {
	length := r.number()
	if length == 0 {
		return nil
	}
	field := (*r)[:length]
	*r = (*r)[length:]
	return field
}
