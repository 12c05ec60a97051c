package state

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

// Action is one step of a plan, with its reason.
type Action struct {
	Verb   string // create, update or remove
	Type   *Type
	Key    string
	Reason string
}

func (a Action) String() string {
	return fmt.Sprintf("%s %s %s: %s", a.Verb, a.Type.GVK.Kind, a.Key, a.Reason)
}

type objectKey struct {
	typ *Type
	key string
}

// Draft is a view with changes on top. Reads see the changes, and all of them
// are committed as one transaction, which fails if anyone else wrote one of the
// same objects meanwhile. A draft carries the time and the randomness that its
// writers may use, so the same view, time and seed give the same plan.
// It is not safe for concurrent use.
type Draft struct {
	Now  time.Time
	Rand *rand.Rand
	// Limits may be set before anything is written.
	Limits Limits

	base    *View
	tables  map[*Type]*table
	written []objectKey
	// writtenBytes holds the largest size that each written object has had.
	writtenBytes map[objectKey]int
	spent        spending
	conditions   []txn.Condition
	actions      []Action
	run          *run
}

// Draft starts a set of changes.
func (v *View) Draft(now time.Time, source rand.Source) *Draft {
	return &Draft{
		Now: now, Rand: rand.New(source), base: v, tables: maps.Clone(v.tables),
		writtenBytes: map[objectKey]int{}, spent: newSpending(),
	}
}

// Timestamp is the draft's time, as objects store it.
func (d *Draft) Timestamp() metav1.Time { return Timestamp(d.Now) }

// Timestamp cuts a time to whole seconds. Objects store no more, so
// a finer time would differ from itself once it had been read back.
func Timestamp(t time.Time) metav1.Time { return metav1.NewTime(t.Truncate(time.Second)) }

// Base is the view that the draft started from.
func (d *Draft) Base() *View { return d.base }

// Schema implements Reader. It is the base's: a definition takes effect once it is committed.
func (d *Draft) Schema() *Schema { return d.base.schema }

// Entry implements Reader.
func (d *Draft) Entry(t *Type, namespace, name string) *Entry {
	d.noteRead(t)
	return d.tables[t.Stored()].get(Key(namespace, name))
}

// Entries implements Reader. The caller may write to the draft while it iterates.
func (d *Draft) Entries(t *Type, namespace string) iter.Seq[*Entry] {
	d.noteRead(t)
	return d.frozen(t.Stored()).scan(namespace)
}

// OnNode implements Reader.
func (d *Draft) OnNode(t *Type, node string) iter.Seq[*Entry] {
	d.noteRead(t)
	return d.frozen(t).scanNode(node)
}

// Tagged implements Reader.
func (d *Draft) Tagged(t *Type, tag string) iter.Seq[*Entry] {
	d.noteRead(t)
	return d.frozen(t).scanTag(tag)
}

// Put stores an object as it is, with no defaults or validation. The draft
// takes the object over, so it must not be one that a view holds: see Edit.
func (d *Draft) Put(obj Object, reason string) {
	t, key := d.Schema().TypeOf(obj), KeyOf(obj)
	verb, entry := "create", &Entry{key: key, typ: t, meta: obj}
	if custom, isCustom := obj.(*unstructured.Unstructured); isCustom {
		entry.form = unique.Make(inheritedForm(custom, d.tables[t].get(key)))
	} else {
		obj.GetObjectKind().SetGroupVersionKind(t.GVK)
	}
	if t.Define != nil {
		entry.definition = t.Define(obj, d.tables[t].get(key).Definition())
	}
	entry.size = Size(obj)
	old := d.writable(t, key).put(entry)
	if old != nil {
		verb = "update"
	}
	d.spend(objectKey{t, key}, old.Size(), entry.size)
	d.actions = append(d.actions, Action{verb, t, key, reason})
}

// Remove drops an object at once, with no grace period or finalizer.
func (d *Draft) Remove(obj Object, reason string) {
	t, key := d.Schema().TypeOf(obj), KeyOf(obj)
	old := d.tables[t].get(key)
	if old == nil {
		return
	}
	d.writable(t, key).remove(key)
	d.spend(objectKey{t, key}, old.size, 0)
	d.actions = append(d.actions, Action{"remove", t, key, reason})
}

func (d *Draft) writable(t *Type, key string) *table {
	if d.tables[t] == d.base.tables[t] {
		d.tables[t] = d.tables[t].clone()
	}
	s := objectKey{t, key}
	if _, written := d.writtenBytes[s]; !written {
		d.written = append(d.written, s)
	}
	return d.tables[t]
}

// Depend makes the commit fail if the object, which the draft only read, is written or created meanwhile.
func (d *Draft) Depend(obj Object) {
	d.conditions = append(d.conditions, d.unchanged(objectKey{d.Schema().TypeOf(obj), KeyOf(obj)}))
}

// DependOnAll makes the commit fail if any object of a kind, such as
// &corev1.Service{}, is written meanwhile. It keeps allocated values unique.
func (d *Draft) DependOnAll(kind Object) {
	bucket := d.Schema().TypeOf(kind).Bucket()
	d.conditions = append(d.conditions, txn.Condition{Key: txn.Key{Bucket: bucket}, Revision: d.base.revision})
}

func (d *Draft) unchanged(s objectKey) txn.Condition {
	condition := txn.Condition{Key: txn.Key{Bucket: s.typ.Bucket(), Name: s.key}}
	if entry := d.base.tables[s.typ].get(s.key); entry != nil {
		condition.Revision = entry.revision
	}
	return condition
}

// NewUID returns a random UUID.
func (d *Draft) NewUID() types.UID {
	a, b := d.Rand.Uint64(), d.Rand.Uint64()
	return types.UID(fmt.Sprintf("%08x-%04x-4%03x-%04x-%012x", a>>32, a>>16&0xffff, a&0xfff, b>>48&0x3fff|0x8000, b&(1<<48-1)))
}

// Actions lists what was written so far, in order.
func (d *Draft) Actions() []Action { return d.actions }

// net yields each written objectKey with its final entry, which is nil for a removal.
// An object that the draft both created and removed is left out.
func (d *Draft) net(yield func(objectKey, *Entry) bool) {
	for _, s := range d.written {
		entry := d.tables[s.typ].get(s.key)
		if (entry != nil || d.base.tables[s.typ].get(s.key) != nil) && !yield(s, entry) {
			return
		}
	}
}

// Written returns the objects of a kind that the draft has stored.
func Written[T Object](d *Draft) (list []T) {
	for _, entry := range d.net {
		if entry == nil {
			continue
		}
		if obj, wanted := entry.meta.(T); wanted {
			list = append(list, obj)
		}
	}
	return list
}

// Txn encodes the draft, with values in the clear.
func (d *Draft) Txn() (txn.Txn, error) {
	transaction := txn.Txn{Conditions: append([]txn.Condition(nil), d.conditions...)}
	for s, entry := range d.net {
		condition := d.unchanged(s)
		write := txn.Write{Key: condition.Key}
		if entry != nil {
			var err error
			write.Value, err = encode(entry.Object(), entry.Form().Shape)
			if err != nil {
				return txn.Txn{}, err
			}
		}
		transaction.Conditions = append(transaction.Conditions, condition)
		transaction.Writes = append(transaction.Writes, write)
	}
	return transaction, nil
}

// Committed gives each object that was Put the resourceVersion that it got,
// given the revision of the transaction's first write.
func (d *Draft) Committed(revision uint64) {
	for _, entry := range d.net {
		if entry != nil {
			entry.meta.SetResourceVersion(strconv.FormatUint(revision, 10))
		}
		revision++
	}
}

// Result is the view that committing the draft would give. It serves simulations and tests.
func (d *Draft) Result() (*View, error) {
	transaction, err := d.Txn()
	if err != nil {
		return nil, err
	}
	revision := d.base.revision
	changes := make([]txn.Change, len(transaction.Writes))
	for i, write := range transaction.Writes {
		revision++
		changes[i] = txn.Change{Key: write.Key, Revision: revision, Value: write.Value}
	}
	return d.base.Apply(changes, revision)
}
