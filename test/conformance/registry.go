package conformance

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/registry"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// ServiceCIDR is the range that both servers allocate from.
const ServiceCIDR = "10.68.0.0/16"

// Registry is MCN's registry as a Server, with no controllers.
type Registry struct {
	view *state.View
}

// NewRegistry founds a farm.
func NewRegistry() (*Registry, error) {
	r := &Registry{state.NewView(kinds.Schema())}
	d := r.draft()
	err := registry.Found(d, registry.Founding{ServiceCIDR: ServiceCIDR})
	if err == nil {
		r.view, err = d.Result()
	}
	return r, err
}

func (r *Registry) draft() *state.Draft {
	return r.view.Draft(time.Unix(1e9, 0), rand.NewPCG(r.view.Revision(), 0))
}

// Create implements Server.
func (r *Registry) Create(obj *Object, dry bool) Outcome {
	d := r.draft()
	outcome := write(d, obj, registry.Create)
	if !dry && outcome.Refusal == nil {
		r.view, outcome.Refusal = d.Result()
	}
	return outcome
}

// Update implements Server.
func (r *Registry) Update(obj *Object) Outcome { return write(r.draft(), obj, registry.Update) }

func write(d *state.Draft, obj *Object, verb func(*state.Draft, state.Object, string) ([]string, error)) Outcome {
	for _, kind := range kinds.All() {
		if kind.GVK != obj.GroupVersionKind() {
			continue
		}
		typed, answer := kind.New(), &Object{}
		err := convert(obj, typed)
		if err == nil {
			_, err = verb(d, typed, "conformance")
		}
		if err == nil {
			err = convert(typed, answer)
		}
		return Outcome{answer, err}
	}
	return Outcome{Refusal: fmt.Errorf("%s is not a stored kind", obj.GroupVersionKind())}
}

func convert(from, to any) error {
	text, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, to)
}
