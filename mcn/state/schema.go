// Package state holds the farm's objects as values. A View is an immutable
// snapshot of them, and a Draft is a set of intended changes on top of one.
// Nothing here has a clock, a disk or a socket.
package state

import (
	"cmp"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Object is anything that the ledger stores.
type Object interface {
	metav1.Object
	runtime.Object
}

// Type says how one kind of object is stored.
type Type struct {
	GVK schema.GroupVersionKind
	// Resource is the plural name. With the group it names the ledger's bucket, so it never changes.
	Resource string
	New      func() Object
	// Cold kinds stay encoded and compressed in memory, and are decoded on each read.
	// It suits kinds that are large or many, and that no loop scans.
	Cold bool
	// Dormant, if set, picks the objects that are kept as a cold kind's are. They are those that the loops pass over.
	Dormant func(Object) bool
	// Sealed kinds are encrypted in the ledger.
	Sealed bool
	// NodeName, if set, indexes the objects by the Node that each is bound to. The kind must not be cold.
	NodeName func(Object) string
	// Tags, if set, gives the words by which Tagged finds an object. It must depend on the object alone: the index
	// asks again for the old words when the object is replaced or removed.
	Tags func(Object) []string
	// Define is set for the kind whose objects define further types. Previous is that of the object's last version, or nil.
	Define func(obj Object, previous Definition) Definition

	// custom is the type that NewCustomType returned. The copies that InVersion makes share its objects.
	custom *Type
}

// Definition is what stays decoded of an object that defines a type. It never changes.
type Definition interface {
	// Defines returns a type from NewCustomType, the same one for as long as the object exists, or nil until there is one.
	Defines() *Type
}

// NewCustomType returns a type whose objects are unstructured and cold.
func NewCustomType(gvk schema.GroupVersionKind, resource string) *Type {
	t := &Type{Resource: resource, Cold: true}
	t.custom = t
	*t = t.InVersion(gvk)
	return t
}

// InVersion returns a custom type under another API version. A Reader finds the same objects by either.
func (t *Type) InVersion(gvk schema.GroupVersionKind) Type {
	version := *t
	version.GVK = gvk
	version.New = func() Object {
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(gvk)
		return obj
	}
	return version
}

// Stored returns the type as a Schema lists it, by which types are compared.
func (t *Type) Stored() *Type { return cmp.Or(t.custom, t) }

// GroupResource names the type in errors and access rules.
func (t *Type) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: t.GVK.Group, Resource: t.Resource}
}

// Bucket is where the ledger keeps objects of this type.
func (t *Type) Bucket() string { return t.GroupResource().String() }

// Schema is the set of stored types: those that are built in, and those that a view's objects define. It never changes.
type Schema struct {
	builtIn []*Type
	// definer is the built-in type whose objects define the others, or nil.
	definer     *Type
	definitions []Definition
	types       []*Type
	byGo        map[reflect.Type]*Type
	byBucket    map[string]*Type
	byKind      map[schema.GroupKind]*Type
}

// NewSchema indexes the built-in types.
func NewSchema(types ...*Type) *Schema {
	s := &Schema{builtIn: types, byGo: map[reflect.Type]*Type{}}
	for _, t := range types {
		s.byGo[reflect.TypeOf(t.New())] = t
		if t.Define != nil {
			s.definer = t
		}
	}
	return s.with(nil)
}

// with returns the built-in types, and those that a table of definitions gives. No definition displaces a type.
func (s *Schema) with(definitions *table) *Schema {
	next := &Schema{
		builtIn: s.builtIn, definer: s.definer, byGo: s.byGo,
		byBucket: map[string]*Type{}, byKind: map[schema.GroupKind]*Type{},
	}
	for _, t := range s.builtIn {
		next.add(t)
	}
	for entry := range definitions.scan("") {
		t := entry.definition.Defines()
		if t != nil && next.InBucket(t.Bucket()) == nil && next.OfKind(t.GVK.GroupKind()) == nil {
			next.add(t)
			next.definitions = append(next.definitions, entry.definition)
		}
	}
	return next
}

func (s *Schema) add(t *Type) {
	s.types = append(s.types, t)
	s.byBucket[t.Bucket()] = t
	s.byKind[t.GVK.GroupKind()] = t
}

// BuiltIn lists the types that every view has.
func (s *Schema) BuiltIn() []*Type { return s.builtIn }

// Definitions lists those that define a type, in the order of their objects' names.
func (s *Schema) Definitions() []Definition { return s.definitions }

// OfKind returns the type of a group and kind, or nil.
func (s *Schema) OfKind(kind schema.GroupKind) *Type { return s.byKind[kind] }

// Types lists every stored type.
func (s *Schema) Types() []*Type { return s.types }

// InBucket returns the type that a bucket holds, or nil for one that only a newer release knows.
func (s *Schema) InBucket(bucket string) *Type { return s.byBucket[bucket] }

// TypeOf returns the type of an object, which may be a nil pointer.
// Asking for a type that is not stored is a programming error, and panics.
func (s *Schema) TypeOf(obj Object) *Type {
	if custom, isCustom := obj.(*unstructured.Unstructured); isCustom {
		kind := custom.GroupVersionKind().GroupKind()
		if t := s.byKind[kind]; t != nil && t.custom != nil {
			return t
		}
		panic(fmt.Sprintf("this view has no definition of %s", kind))
	}
	t := s.byGo[reflect.TypeOf(obj)]
	if t == nil {
		panic(fmt.Sprintf("%T is not in the table of kinds", obj))
	}
	return t
}

// Key is an object's name within its bucket.
func Key(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

// KeyOf is the key of an object.
func KeyOf(obj metav1.Object) string { return Key(obj.GetNamespace(), obj.GetName()) }

// Edit returns a deep copy. Objects read from a view are shared, so change only a copy.
func Edit[T Object](obj T) T { return obj.DeepCopyObject().(T) }
