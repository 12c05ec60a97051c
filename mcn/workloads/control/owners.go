package control

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

type ownerKey struct {
	namespace string
	// uid is empty for the objects that have no controller.
	uid types.UID
}

// Index groups the objects of one kind by their controller.
type Index[T state.Object] struct{ byOwner map[ownerKey][]T }

// NewIndex reads every object of a kind once.
func NewIndex[T state.Object](r state.Reader) Index[T] {
	all := state.List[T](r, "")
	index := Index[T]{make(map[ownerKey][]T, len(all)/2)}
	// An owner's objects are named after it, so they mostly form one run of the list, which needs no copy.
	for len(all) > 0 {
		key, n := keyOf(all[0]), 1
		for n < len(all) && keyOf(all[n]) == key {
			n++
		}
		if earlier := index.byOwner[key]; earlier != nil {
			index.byOwner[key] = append(earlier, all[:n]...)
		} else {
			index.byOwner[key] = all[:n:n]
		}
		all = all[n:]
	}
	return index
}

func keyOf(obj metav1.Object) ownerKey {
	key, refs := ownerKey{namespace: obj.GetNamespace()}, obj.GetOwnerReferences()
	for i := range refs {
		if refs[i].Controller != nil && *refs[i].Controller {
			key.uid = refs[i].UID
		}
	}
	return key
}

// Of returns, in name order, what an owner controlled when the index was made.
func (x Index[T]) Of(owner metav1.Object) []T {
	return x.byOwner[ownerKey{owner.GetNamespace(), owner.GetUID()}]
}

// Claim returns what an owner controls, having released what its selector no
// longer matches and adopted the matching objects that have no controller.
func (x Index[T]) Claim(d *state.Draft, owner state.Object, selector *metav1.LabelSelector) []T {
	return x.ClaimFunc(d, owner, func(obj T) bool { return lookup.Selected(selector, obj.GetLabels()) })
}

// ClaimFunc is Claim with any test of what belongs. An owner that is being deleted adopts and releases nothing.
func (x Index[T]) ClaimFunc(d *state.Draft, owner state.Object, belongs func(T) bool) []T {
	living := owner.GetDeletionTimestamp() == nil
	owned := make([]T, 0, len(x.Of(owner)))
	for _, obj := range x.Of(owner) {
		if belongs(obj) {
			owned = append(owned, obj)
		} else if living {
			d.Put(Disowned(obj, owner.GetUID()), "no longer matches "+owner.GetName())
		}
	}
	free := ownerKey{namespace: owner.GetNamespace()}
	if !living || len(x.byOwner[free]) == 0 {
		return owned
	}
	x.byOwner[free] = slices.DeleteFunc(x.byOwner[free], func(obj T) bool {
		if obj.GetDeletionTimestamp() != nil || !belongs(obj) {
			return false
		}
		obj = Disowned(obj, owner.GetUID())
		obj.SetOwnerReferences(append(obj.GetOwnerReferences(), ControlledBy(d, owner)...))
		d.Put(obj, "adopted by "+owner.GetName())
		owned = append(owned, obj)
		return true
	})
	return owned
}

// ControlledBy returns the owner references of a new dependent.
func ControlledBy(r state.Reader, owner state.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, r.Schema().TypeOf(owner).GVK)}
}

// Disowned returns a copy of an object without its references to some owners.
func Disowned[T state.Object](obj T, owners ...types.UID) T {
	obj = state.Edit(obj)
	obj.SetOwnerReferences(slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
		return slices.Contains(owners, ref.UID)
	}))
	return obj
}

// ControllerOf returns an object's controller if it is a T, and otherwise nil.
func ControllerOf[T state.Object](r state.Reader, obj metav1.Object) T {
	var none T
	if ref := metav1.GetControllerOfNoCopy(obj); ref != nil {
		if entry := r.Entry(r.Schema().TypeOf(none), obj.GetNamespace(), ref.Name); entry != nil && entry.Meta().GetUID() == ref.UID {
			return entry.Object().(T)
		}
	}
	return none
}

// OldestFirst orders objects by age, and those of one second by name.
func OldestFirst[T metav1.Object](a, b T) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}
