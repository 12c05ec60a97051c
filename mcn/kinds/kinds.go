// Package kinds is the one table of API kinds: their names, defaults, validation and columns.
package kinds

import (
	"sync"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Kind describes one kind of object.
type Kind struct {
	state.Type
	Namespaced bool
	ShortNames []string
	Categories []string
	// Verbs is what the API allows, for a kind that the farm writes. Nil allows everything.
	Verbs []string
	// HasStatus is true of a kind whose status is written through its own subresource.
	HasStatus bool
	// Default fills in what a manifest leaves out. It may be nil.
	Default func(state.Object)
	// Columns and Row make the kind's table. Without them it shows a name and an age.
	Columns []metav1.TableColumnDefinition
	Row     func(obj state.Object, now time.Time) []any
	// Fields returns what field selectors can match beside the name and namespace. It may be nil.
	Fields func(state.Object) fields.Set
	// Scale is set for a kind with the scale subresource.
	Scale *Scale
}

// Scale reads and sets the size of a workload.
type Scale struct {
	Get func(state.Object) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus)
	Set func(obj state.Object, replicas int32)
}

// All lists every kind.
func All() []*Kind { return table }

// Schema tells the store how each kind is kept.
var Schema = sync.OnceValue(func() *state.Schema {
	types := make([]*state.Type, len(table))
	for i, kind := range table {
		types[i] = &kind.Type
	}
	return state.NewSchema(types...)
})

// For returns the kind of a stored type of object.
func For(obj state.Object) *Kind {
	t := Schema().TypeOf(obj)
	for _, kind := range table {
		if &kind.Type == t {
			return kind
		}
	}
	return nil
}
