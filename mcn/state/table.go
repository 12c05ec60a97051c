package state

import (
	"iter"
	"strings"
	"sync"
	"unique"

	"github.com/google/btree"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// Entry is one stored object.
type Entry struct {
	key      string
	revision uint64
	typ      *Type
	meta     metav1.Object
	size     int
	// controller is empty for an object that has none.
	controller types.UID
	// node is empty for an object that is bound to none.
	node string
	// encoded is set for a cold or dormant entry, whose meta is then only metadata.
	encoded Packed
	// shared holds the handles of the object's interned annotations: see shareAnnotations.
	shared []unique.Handle[string]
	// form is set for a custom object, and definition for an object that defines a type.
	form       unique.Handle[Form]
	definition Definition
}

// newEntry reads a stored object that replaces old, which may be nil.
func newEntry(t *Type, data []byte, revision uint64, old *Entry) (*Entry, error) {
	if t.custom != nil {
		entry, err := newCustomEntry(t, data, revision)
		if err == nil {
			entry.encoded = Pack(data)
		}
		return entry, err
	}
	obj, err := t.Decode(data, revision)
	if err != nil {
		return nil, err
	}
	entry := &Entry{key: KeyOf(obj), revision: revision, typ: t, meta: obj, size: len(data)}
	if t.Define != nil {
		entry.definition = t.Define(obj, old.Definition())
	}
	if t.Cold || (t.Dormant != nil && t.Dormant(obj)) {
		entry.encoded = Pack(data)
		entry.meta = summary(obj, entry.key)
	} else {
		entry.shared = shareAnnotations(obj)
	}
	return entry, nil
}

// Revision is when the object was last stored. It is zero for one that a draft has written.
func (e *Entry) Revision() uint64 { return e.revision }

// Size is the length of the object's stored form. It is zero for a nil entry.
func (e *Entry) Size() int {
	if e == nil {
		return 0
	}
	return e.size
}

// Definition is nil for a nil entry, and for one whose type has no Define.
func (e *Entry) Definition() Definition {
	if e == nil {
		return nil
	}
	return e.definition
}

// Meta returns the metadata without decoding anything. For a cold kind or a dormant object it is not the
// object, and lacks annotations and managed fields.
func (e *Entry) Meta() metav1.Object { return e.meta }

// Dormant reports whether the object is kept encoded though its kind is not cold. One that a draft wrote never is.
func (e *Entry) Dormant() bool { return e.encoded.data != nil && !e.typ.Cold }

// Object returns the whole object, which the caller must not change.
func (e *Entry) Object() Object {
	if e.encoded.data == nil {
		return e.meta.(Object)
	}
	obj, _ := e.encoded.decode(e.typ, e.revision) // newEntry has decoded the same bytes
	return obj
}

// table holds the entries of one type in key order. A nil table is empty.
type table struct {
	entries *btree.BTreeG[*Entry]
	// owned holds the same entries in order of their controller.
	owned *btree.BTreeG[*Entry]
	// bound holds the entries that are bound to a Node, in order of its name.
	bound *btree.BTreeG[*Entry]
	// tags is nil until an entry has one.
	tags *btree.BTreeG[tagging]
	last *write
	// bytes is the sum of the entries' sizes.
	bytes int
	// cloning guards Clone, which writes to the tree that it copies.
	cloning sync.Mutex
}

func (t *table) clone() *table {
	if t == nil {
		return &table{
			entries: btree.NewG(16, func(a, b *Entry) bool { return a.key < b.key }),
			owned: btree.NewG(16, func(a, b *Entry) bool {
				return a.controller < b.controller || (a.controller == b.controller && a.key < b.key)
			}),
			bound: btree.NewG(16, func(a, b *Entry) bool {
				return a.node < b.node || (a.node == b.node && a.key < b.key)
			}),
		}
	}
	t.cloning.Lock()
	defer t.cloning.Unlock()
	next := &table{entries: t.entries.Clone(), owned: t.owned.Clone(), bound: t.bound.Clone(), last: t.last, bytes: t.bytes}
	if t.tags != nil {
		next.tags = t.tags.Clone()
	}
	return next
}

func (t *table) apply(typ *Type, change txn.Change) error {
	if change.Value == nil {
		t.remove(change.Name)
		return nil
	}
	var old *Entry
	if typ.Define != nil {
		old = t.get(change.Name)
	}
	entry, err := newEntry(typ, change.Value, change.Revision, old)
	if err == nil {
		t.put(entry)
	}
	return err
}

// put returns the entry that it replaces, or nil.
func (t *table) put(entry *Entry) *Entry {
	if ref := metav1.GetControllerOfNoCopy(entry.meta); ref != nil {
		entry.controller = ref.UID
	}
	if entry.typ.NodeName != nil {
		entry.node = entry.typ.NodeName(entry.Object())
	}
	old, existed := t.entries.ReplaceOrInsert(entry)
	if existed && old.controller != entry.controller {
		t.owned.Delete(old)
	}
	t.owned.ReplaceOrInsert(entry)
	if existed && old.node != entry.node {
		t.bound.Delete(old)
	}
	if entry.node != "" {
		t.bound.ReplaceOrInsert(entry)
	}
	t.untag(old)
	t.tag(entry)
	t.bytes += entry.size - old.Size()
	t.note(entry.key)
	return old
}

func (t *table) remove(key string) {
	old, existed := t.entries.Delete(&Entry{key: key})
	if !existed {
		return
	}
	t.owned.Delete(old)
	t.bound.Delete(old)
	t.untag(old)
	t.bytes -= old.size
	t.note(key)
}

func (t *table) scanNode(node string) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		if t == nil {
			return
		}
		t.bound.AscendGreaterOrEqual(&Entry{node: node}, func(e *Entry) bool {
			return e.node == node && yield(e)
		})
	}
}

func (t *table) scanOwned(namespace string, controller types.UID) iter.Seq[*Entry] {
	prefix := Key(namespace, "")
	return func(yield func(*Entry) bool) {
		if t == nil {
			return
		}
		t.owned.AscendGreaterOrEqual(&Entry{controller: controller, key: prefix}, func(e *Entry) bool {
			return e.controller == controller && strings.HasPrefix(e.key, prefix) && yield(e)
		})
	}
}

// probes holds the entries by which others are looked up. Made anew each time, they would be much of all garbage.
var probes = sync.Pool{New: func() any { return new(Entry) }}

func (t *table) get(key string) *Entry {
	if t == nil {
		return nil
	}
	probe := probes.Get().(*Entry)
	probe.key = key
	entry, _ := t.entries.Get(probe)
	probes.Put(probe)
	return entry
}

func (t *table) scan(namespace string) iter.Seq[*Entry] {
	prefix := Key(namespace, "")
	return func(yield func(*Entry) bool) {
		if t == nil {
			return
		}
		t.entries.AscendGreaterOrEqual(&Entry{key: prefix}, func(e *Entry) bool {
			return strings.HasPrefix(e.key, prefix) && yield(e)
		})
	}
}
