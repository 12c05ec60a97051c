package state

import (
	"fmt"
	"iter"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// Reader is a View or a Draft. What it returns is shared and must not be changed.
type Reader interface {
	Schema() *Schema
	// Entry returns nil when there is no such object.
	Entry(t *Type, namespace, name string) *Entry
	// Entries yields a namespace's objects in key order, or all of them for the empty namespace.
	Entries(t *Type, namespace string) iter.Seq[*Entry]
	// Owned is Entries for the objects of one controller or, given no UID, those that have none.
	Owned(t *Type, namespace string, controller types.UID) iter.Seq[*Entry]
	// OnNode yields, in key order, the objects that are bound to one Node. Their type must have NodeName.
	OnNode(t *Type, node string) iter.Seq[*Entry]
	// Tagged yields, in key order, the objects that have a tag. Their type must have Tags.
	Tagged(t *Type, tag string) iter.Seq[*Entry]
}

// Get returns one object, or nil.
func Get[T Object](r Reader, namespace, name string) T {
	var none T
	if entry := r.Entry(r.Schema().TypeOf(none), namespace, name); entry != nil {
		return entry.Object().(T)
	}
	return none
}

// Any reports whether there is an object of a type.
func Any(r Reader, t *Type) bool {
	for range r.Entries(t, "") {
		return true
	}
	return false
}

// List returns a namespace's objects in key order, or all of them for the empty namespace.
func List[T Object](r Reader, namespace string) []T {
	var none T
	var list []T
	for entry := range r.Entries(r.Schema().TypeOf(none), namespace) {
		list = append(list, entry.Object().(T))
	}
	return list
}

// View is the farm's state at one revision. It never changes, and is safe for concurrent use.
type View struct {
	schema   *Schema
	revision uint64
	tables   map[*Type]*table
}

// NewView returns the empty state.
func NewView(schema *Schema) *View { return &View{schema: schema, tables: map[*Type]*table{}} }

// Schema implements Reader.
func (v *View) Schema() *Schema { return v.schema }

// Revision is that of the last write that the view includes.
func (v *View) Revision() uint64 { return v.revision }

// Entry implements Reader.
func (v *View) Entry(t *Type, namespace, name string) *Entry {
	return v.tables[t.Stored()].get(Key(namespace, name))
}

// Entries implements Reader.
func (v *View) Entries(t *Type, namespace string) iter.Seq[*Entry] {
	return v.tables[t.Stored()].scan(namespace)
}

// Owned implements Reader.
func (v *View) Owned(t *Type, namespace string, controller types.UID) iter.Seq[*Entry] {
	return v.tables[t.Stored()].scanOwned(namespace, controller)
}

// OnNode implements Reader.
func (v *View) OnNode(t *Type, node string) iter.Seq[*Entry] {
	return v.tables[t].scanNode(node)
}

// Tagged implements Reader.
func (v *View) Tagged(t *Type, tag string) iter.Seq[*Entry] {
	return v.tables[t].scanTag(tag)
}

// Differs reports whether any object of the given kinds, such as &corev1.Pod{},
// was written between the two views. Every view differs from nil.
func (v *View) Differs(other *View, kinds ...Object) bool {
	if other == nil {
		return true
	}
	for _, kind := range kinds {
		if v.DiffersIn(other, v.schema.TypeOf(kind)) {
			return true
		}
	}
	return false
}

// DiffersIn is Differs for one type, and a view that is not nil.
func (v *View) DiffersIn(other *View, t *Type) bool {
	return v.tables[t.Stored()] != other.tables[t.Stored()]
}

// Apply returns the view that follows the changes, at the given revision. Values must be in the clear.
func (v *View) Apply(changes []txn.Change, revision uint64) (*View, error) {
	next := &View{schema: v.schema, revision: revision, tables: maps.Clone(v.tables)}
	redefined := false
	for _, change := range changes {
		if redefined && next.schema.InBucket(change.Bucket) != v.schema.definer {
			next.redefine()
			redefined = false
		}
		t := next.schema.InBucket(change.Bucket)
		if t == nil {
			continue
		}
		if next.tables[t] == v.tables[t] {
			next.tables[t] = v.tables[t].clone()
		}
		if err := next.tables[t].apply(t, change); err != nil {
			return nil, fmt.Errorf("%s %s: %w", change.Bucket, change.Name, err)
		}
		redefined = t == v.schema.definer
	}
	if redefined {
		next.redefine()
	}
	return next, nil
}

// redefine brings the schema of a view that is being made in step with its definitions.
func (v *View) redefine() {
	v.schema = v.schema.with(v.tables[v.schema.definer])
	maps.DeleteFunc(v.tables, func(t *Type, _ *table) bool { return v.schema.InBucket(t.Bucket()) != t })
}

// Load returns the view of a ledger's whole content, which may come in any order.
func Load(builtIn *Schema, content []txn.Change, revision uint64) (*View, error) {
	var definitions, others []txn.Change
	for _, change := range content {
		if t := builtIn.InBucket(change.Bucket); t != nil && t.Define != nil {
			definitions = append(definitions, change)
		} else {
			others = append(others, change)
		}
	}
	view, err := NewView(builtIn).Apply(definitions, revision)
	if err != nil {
		return nil, err
	}
	return view.Apply(others, revision)
}
