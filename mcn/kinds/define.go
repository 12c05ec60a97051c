package kinds

import (
	"reflect"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/micro-cloud-node/mcn/mcn/kinds/columns"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// entry is one row of the table, with functions typed for its kind. Kind and Rules
// say what the fields mean. Only the group and the resource are required.
type entry[T state.Object] struct {
	group       schema.GroupVersion
	resource    string
	shortNames  []string
	clusterWide bool
	// inAll puts the kind in the output of "get all".
	inAll        bool
	cold, sealed bool
	dormant      func(state.Object) bool
	nodeName     func(state.Object) string
	tags         func(state.Object) []string
	verbs        []string
	versions     []Version

	name             func(name string, prefix bool) []string
	defaults         func(T)
	admit            func(r state.Reader, obj, old T) error
	validate         func(obj, old T) field.ErrorList
	allocate         func(d *state.Draft, obj, old T) field.ErrorList
	warn             func(T) []string
	advise           func(state.Reader, T) []string
	changed          func(obj, old T) bool
	validateStatus   func(T) field.ErrorList
	farmStatus       bool
	keep             func(d *state.Draft, obj T) error
	orphans          bool
	created, removed func(d *state.Draft, obj T)

	columns []columns.Column[T]
	fields  func(T) fields.Set
	scale   *Scale
}

// define turns an entry into a Kind, named after its Go type.
func define[T state.Object](e entry[T]) *Kind {
	goType := reflect.TypeFor[T]().Elem()
	_, hasStatus := goType.FieldByName("Status")
	kind := &Kind{
		Type: state.Type{
			GVK: e.group.WithKind(goType.Name()), Resource: e.resource, Cold: e.cold, Sealed: e.sealed, NodeName: e.nodeName,
			Tags: e.tags, Dormant: e.dormant,
			New: func() state.Object { return reflect.New(goType).Interface().(T) },
		},
		Singular: strings.ToLower(goType.Name()), ListKind: goType.Name() + "List",
		Namespaced: !e.clusterWide, ShortNames: e.shortNames, Verbs: e.verbs,
		HasStatus: hasStatus, Scale: e.scale, Versions: e.versions, Rules: e.rules(),
	}
	if e.inAll {
		kind.Categories = []string{"all"}
	}
	if e.defaults != nil {
		kind.Default = func(obj state.Object) { e.defaults(obj.(T)) }
	}
	if e.fields != nil {
		kind.Fields = func(obj state.Object) fields.Set { return e.fields(obj.(T)) }
	}
	if e.columns == nil {
		e.columns = columns.Plain[T]()
	}
	for _, column := range e.columns {
		kind.Columns = append(kind.Columns, column.TableColumnDefinition)
	}
	kind.Row = func(obj state.Object, now time.Time) []any { return columns.Row(e.columns, obj.(T), now) }
	return kind
}

func (e entry[T]) rules() Rules {
	rules := Rules{
		Name: e.name, FarmStatus: e.farmStatus, Orphans: e.orphans,
		Admit: withOld(e.admit), Allocate: withOld(e.allocate),
		Created: following(e.created), Removed: following(e.removed),
		Warn: typed(e.warn), ValidateStatus: typed(e.validateStatus),
		Validate: func(obj, old state.Object) field.ErrorList {
			if e.validate == nil {
				return nil
			}
			before, _ := old.(T)
			return e.validate(obj.(T), before)
		},
		Advise: func(r state.Reader, obj state.Object) []string {
			if e.advise == nil {
				return nil
			}
			return e.advise(r, obj.(T))
		},
		Keep: func(d *state.Draft, obj state.Object) error {
			if e.keep == nil {
				return nil
			}
			return e.keep(d, obj.(T))
		},
	}
	if e.name == nil {
		rules.Name = apivalidation.NameIsDNSSubdomain
	}
	if e.changed != nil {
		rules.Changed = func(obj, old state.Object) bool { return e.changed(obj.(T), old.(T)) }
	}
	return rules
}

// typed adapts a step for one kind, which may be nil, to any object.
func typed[T state.Object, R any](step func(T) R) func(state.Object) R {
	return func(obj state.Object) (result R) {
		if step != nil {
			result = step(obj.(T))
		}
		return result
	}
}

// following adapts a step, which may be nil, that follows a write.
func following[T state.Object](step func(*state.Draft, T)) func(*state.Draft, state.Object) {
	return func(d *state.Draft, obj state.Object) {
		if step != nil {
			step(d, obj.(T))
		}
	}
}

// withOld does what typed does, for a step that also takes the state and the object's old version.
func withOld[S any, T state.Object, R any](step func(S, T, T) R) func(S, state.Object, state.Object) R {
	return func(s S, obj, old state.Object) (result R) {
		if step != nil {
			before, _ := old.(T)
			result = step(s, obj.(T), before)
		}
		return result
	}
}

func specChanged[T state.Object](obj, old T) bool {
	spec := func(o T) any { return reflect.ValueOf(o).Elem().FieldByName("Spec").Addr().Interface() }
	return !equality.Semantic.DeepEqual(spec(obj), spec(old))
}
