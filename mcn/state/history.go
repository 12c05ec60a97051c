package state

import (
	"cmp"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// write is one link in a table's history. Tables that were cloned from one another share its older links.
type write struct {
	key    string
	before atomic.Pointer[write]
	depth  int
	// first is the first write of the segment that this one belongs to.
	first *write
}

// note adds a write to the table's history. The history is cut into segments, and only the last two are kept:
// a reader that is further behind compares whole tables, which then costs no more.
func (t *table) note(key string) {
	if t.last == nil {
		t.last = &write{}
		t.last.first = t.last
	}
	next := &write{key: key, depth: t.last.depth + 1, first: t.last.first}
	next.before.Store(t.last)
	if next.depth-next.first.depth > 128+t.entries.Len()/16 {
		next.first.before.Store(nil)
		next.first = next
	}
	t.last = next
}

func (t *table) lastWrite() *write {
	if t == nil {
		return nil
	}
	return t.last
}

// Change is one object before and after. Either is nil where there was none.
type Change struct {
	Type     *Type
	Old, New *Entry
}

// Meta returns the newest metadata that the object had. Unless its kind is cold, that is the whole object.
func (c Change) Meta() metav1.Object {
	newest := cmp.Or(c.New, c.Old)
	if newest.Dormant() {
		return newest.Object()
	}
	return newest.meta
}

// Key is the object's.
func (c Change) Key() string { return cmp.Or(c.New, c.Old).key }

// Sides returns the object of a change as it was and as it is. Either is nil where there was none.
func Sides[T Object](c Change) (was, is T) {
	if c.Old != nil {
		was = c.Old.Object().(T)
	}
	if c.New != nil {
		is = c.New.Object().(T)
	}
	return was, is
}

// appendChanges adds how two tables differ, in key order. It fails when their histories do not meet.
func appendChanges(changes []Change, typ *Type, from, to *table) (_ []Change, known bool) {
	var keys []string
	for a, b := from.lastWrite(), to.lastWrite(); a != b; {
		if a == nil || b == nil {
			return nil, false
		}
		if a.depth < b.depth {
			a, b = b, a
		}
		keys = append(keys, a.key)
		a = a.before.Load()
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if change := (Change{typ, from.get(key), to.get(key)}); change.Old != change.New {
			changes = append(changes, change)
		}
	}
	return changes, true
}

// mark is a snapshot of some kinds' tables, against which later changes are found.
type mark map[*Type]*table

func (d *Draft) mark(types []*Type) mark {
	m := make(mark, len(types))
	for _, t := range types {
		m[t] = d.frozen(t)
	}
	return m
}

// frozen returns a table that the draft's later writes leave alone.
func (d *Draft) frozen(t *Type) *table {
	if d.tables[t] == d.base.tables[t] {
		return d.tables[t]
	}
	return d.tables[t].clone()
}

// since returns the changes to some of a mark's kinds.
func (d *Draft) since(m mark, types []*Type) (changes []Change, known bool) {
	for _, t := range types {
		changes, known = appendChanges(changes, t, m[t], d.tables[t])
		if !known {
			return nil, false
		}
	}
	return changes, true
}
