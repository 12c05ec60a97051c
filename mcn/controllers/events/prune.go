package events

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Planner drops Events that are over an hour old, and the oldest beyond a thousand.
// It sets no timer: old Events go when new ones come, so an idle farm writes nothing.
func Planner() state.Planner { return state.Planner{Name: "events", Plan: new(pruner).plan} }

// pruner keeps the Events in order from one plan to the next.
type pruner struct {
	cursor state.Cursor
	// stored are the committed Events, by revision.
	stored []*state.Entry
}

func (p *pruner) plan(d *state.Draft) {
	for _, change := range p.cursor.Advance(d, &corev1.Event{}) {
		if committed(change.Old) {
			i := p.position(change.Old)
			p.stored = slices.Delete(p.stored, i, i+1)
		}
		if committed(change.New) {
			p.stored = slices.Insert(p.stored, p.position(change.New), change.New)
		}
	}
	for i, entry := range p.stored {
		event := entry.Object().(*corev1.Event)
		if len(p.stored)-i <= maxKept && d.Now.Sub(lastSeen(event)) < lifetime {
			return
		}
		if d.Full() {
			return
		}
		d.Remove(event, "expired")
	}
}

func committed(entry *state.Entry) bool { return entry != nil && entry.Revision() != 0 }

// position is where an entry is in stored, or belongs.
func (p *pruner) position(entry *state.Entry) int {
	i, _ := slices.BinarySearchFunc(p.stored, entry, func(a, b *state.Entry) int {
		if a.Revision() != b.Revision() {
			return cmp.Compare(a.Revision(), b.Revision())
		}
		return cmp.Compare(state.KeyOf(a.Meta()), state.KeyOf(b.Meta()))
	})
	return i
}

func lastSeen(event *corev1.Event) time.Time {
	if event.Series != nil && event.Series.LastObservedTime.After(event.CreationTimestamp.Time) {
		return event.Series.LastObservedTime.Time
	}
	if event.LastTimestamp.After(event.CreationTimestamp.Time) {
		return event.LastTimestamp.Time
	}
	return event.CreationTimestamp.Time
}
