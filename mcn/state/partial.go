package state

import (
	"iter"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// dependencies are what one run of a planner depended on.
type dependencies struct {
	// types is every kind that was read. whole lists those in which a change to any object calls for a full run.
	types, whole []*Type
	// listed are the kinds that Each went through. owned are those read only
	// as dependents of the object that Each yielded.
	listed, owned []*Type
	wake          time.Time
}

func include(set *[]*Type, types ...*Type) {
	for _, t := range types {
		if !slices.Contains(*set, t) {
			*set = append(*set, t)
		}
	}
}

func (r *dependencies) add(other *dependencies) {
	include(&r.types, other.types...)
	include(&r.whole, other.whole...)
	include(&r.listed, other.listed...)
	include(&r.owned, other.owned...)
	r.wake = earliest(r.wake, other.wake)
}

// run is a planner at work on a draft.
type run struct {
	dependencies
	// last is what the planner read when it last had nothing to write. It is set if only the changes since then
	// can have given it work.
	last    *dependencies
	changes []Change
	// idle is the same as last in a partial run, which leaves out what the changes do not bear on.
	idle *dependencies
	// current is the UID of the object that Each last yielded, which the planner is working on.
	current types.UID
	turn    turn
}

// Shortcut lets the running planner deal with the changes since it last had nothing to write, in place of a whole run.
// take must either do all that a whole run would and return true, or write nothing and return false. It is not called
// if the changes are not known, if a timer is due, or if the last whole run wrote. So what take remembers of that run
// describes a state with nothing to do. The timers that the run set, and its reads, still hold after a shortcut.
func (d *Draft) Shortcut(take func([]Change) bool) (taken bool) {
	if d.run == nil || d.run.last == nil || !take(d.run.changes) {
		return false
	}
	d.run.idle = d.run.last
	return true
}

// narrow reports whether a change can matter only to the object itself and to its controller.
func (r *dependencies) narrow(c Change) bool {
	adoptable := c.New != nil && c.New.controller == "" && slices.Contains(r.owned, c.Type)
	return !adoptable && !slices.Contains(r.whole, c.Type)
}

func (d *Draft) noteRead(t *Type) {
	if d.run != nil {
		include(&d.run.types, t.Stored())
		include(&d.run.whole, t.Stored())
	}
}

// Owned implements Reader.
func (d *Draft) Owned(t *Type, namespace string, controller types.UID) iter.Seq[*Entry] {
	t = t.Stored()
	if d.run != nil && d.run.current != "" && (controller == "" || controller == d.run.current) {
		include(&d.run.types, t)
		include(&d.run.owned, t)
	} else {
		d.noteRead(t)
	}
	return d.frozen(t).scanOwned(namespace, controller)
}

// Each yields, in key order, the objects of a kind that the running planner must reconcile. It skips an
// object if the planner had nothing to write last time, and neither the object, nor its dependents, nor
// anything else that the planner read has changed since. So a planner must call Each on every run, and must
// handle each object without relying on having seen the others.
func Each[T Object](d *Draft) iter.Seq[T] {
	var none T
	t, r := d.Schema().TypeOf(none), d.run
	if r == nil {
		return slices.Values(List[T](d, ""))
	}
	include(&r.types, t)
	include(&r.listed, t)
	all := d.frozen(t)
	entries := all.scan("")
	if r.idle != nil && slices.Contains(r.idle.listed, t) {
		entries = slices.Values(r.touched(t, all))
	}
	return func(yield func(T) bool) {
		defer func() { r.current = "" }()
		defer d.beginTurn("")
		for entry := range entries {
			r.current = entry.meta.GetUID()
			d.beginTurn(r.current)
			if !yield(entry.Object().(T)) {
				return
			}
		}
	}
}

// touched returns the objects of a kind that changed, or that control or controlled one that did.
func (r *run) touched(t *Type, all *table) (entries []*Entry) {
	var keys []string
	for _, change := range r.changes {
		for _, entry := range []*Entry{change.Old, change.New} {
			if entry == nil {
				continue
			}
			if change.Type == t {
				keys = append(keys, entry.key)
			}
			if ref := metav1.GetControllerOfNoCopy(entry.meta); ref != nil {
				keys = append(keys, Key(entry.meta.GetNamespace(), ref.Name))
			}
		}
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		if entry := all.get(key); entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries
}
