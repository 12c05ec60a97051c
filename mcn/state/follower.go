package state

import (
	"iter"

	"k8s.io/apimachinery/pkg/types"
)

// Follower is a Reader for a model that is kept from one draft to the next, and updated with the changes to one kind.
// It notices when anything else that was read through it has changed. The zero value has followed nothing.
type Follower struct {
	draft *Draft
	// seen is the followed kind at the last Follow, and others is every kind that was read through the follower.
	seen, others mark
}

// Follow moves on to a draft, and returns how the kind's objects differ from the last time.
// When that is not known, or the model's other sources have changed, it must be built anew.
func (f *Follower) Follow(d *Draft, kind Object) (changes []Change, known bool) {
	followed := []*Type{d.Schema().TypeOf(kind)}
	d.noteRead(followed[0])
	if f.seen != nil {
		changes, known = d.since(f.seen, followed)
	}
	for t, then := range f.others {
		d.noteRead(t)
		known = known && then.lastWrite() == d.tables[t].lastWrite()
	}
	f.draft, f.seen = d, d.mark(followed)
	if !known {
		f.others = mark{}
	}
	return changes, known
}

func (f *Follower) note(t *Type) {
	if _, noted := f.others[t]; !noted {
		f.others[t] = f.draft.frozen(t)
	}
}

// Schema implements Reader.
func (f *Follower) Schema() *Schema { return f.draft.Schema() }

// Entry implements Reader.
func (f *Follower) Entry(t *Type, namespace, name string) *Entry {
	f.note(t)
	return f.draft.Entry(t, namespace, name)
}

// Entries implements Reader.
func (f *Follower) Entries(t *Type, namespace string) iter.Seq[*Entry] {
	f.note(t)
	return f.draft.Entries(t, namespace)
}

// Owned implements Reader.
func (f *Follower) Owned(t *Type, namespace string, controller types.UID) iter.Seq[*Entry] {
	f.note(t)
	return f.draft.Owned(t, namespace, controller)
}

// OnNode implements Reader.
func (f *Follower) OnNode(t *Type, node string) iter.Seq[*Entry] {
	f.note(t)
	return f.draft.OnNode(t, node)
}

// Tagged implements Reader.
func (f *Follower) Tagged(t *Type, tag string) iter.Seq[*Entry] {
	f.note(t)
	return f.draft.Tagged(t, tag)
}
