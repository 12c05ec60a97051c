package endpoints

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// maxActions bounds a transaction. The Services that are left wait for the next.
const maxActions = 1000

// published are the stored objects that belong to one Service.
type published struct {
	endpoints *legacyEndpoints
	slices    []*discoveryv1.EndpointSlice
}

type planner struct {
	resolver Resolver
	// settled remembers which objects were found right for a Service. It saves work and changes no plan.
	settled map[*Service]published
}

// Planner keeps each Service's Endpoints and EndpointSlices.
func Planner() state.Planner { return state.Planner{Name: "endpoints", Plan: new(planner).plan} }

func (p *planner) plan(d *state.Draft) {
	services := p.resolver.All(d)
	stored := readPublished(d, len(services))
	settled := make(map[*Service]published, len(services))
	for _, service := range services {
		if service.Spec.Type == corev1.ServiceTypeExternalName {
			continue
		}
		key := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
		have := stored[key]
		delete(stored, key)
		if was, ok := p.settled[service]; ok && was.endpoints == have.endpoints && slices.Equal(was.slices, have.slices) {
			settled[service] = have
		} else if before := len(d.Actions()); !full(d) && !beingDeleted(d, service) {
			if publish(d, service, have); len(d.Actions()) == before {
				settled[service] = have
			}
		}
	}
	p.settled = settled
	removeOrphans(d, stored)
}

func full(d *state.Draft) bool {
	if len(d.Actions()) < maxActions {
		return false
	}
	d.Unfinished()
	return true
}

// beingDeleted keeps the planner from putting back what a deletion is clearing away.
func beingDeleted(r state.Reader, service *Service) bool {
	namespace := state.Get[*corev1.Namespace](r, "", service.Namespace)
	return service.DeletionTimestamp != nil || (namespace != nil && namespace.DeletionTimestamp != nil)
}

func readPublished(r state.Reader, size int) map[types.NamespacedName]published {
	stored := make(map[types.NamespacedName]published, size)
	for _, endpoints := range state.List[*legacyEndpoints](r, "") {
		stored[types.NamespacedName{Namespace: endpoints.Namespace, Name: endpoints.Name}] = published{endpoints: endpoints}
	}
	for _, slice := range state.List[*discoveryv1.EndpointSlice](r, "") {
		if slice.Labels[discoveryv1.LabelManagedBy] == manager {
			key := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
			have := stored[key]
			have.slices = append(have.slices, slice)
			stored[key] = have
		}
	}
	return stored
}

func publish(d *state.Draft, service *Service, have published) {
	const reason = "the Service's backends changed"
	if service.ownsEndpoints() {
		want, old := service.endpoints(), have.endpoints
		if old == nil {
			want.UID, want.CreationTimestamp = d.NewUID(), metav1.NewTime(d.Now)
			d.Put(want, reason)
		} else if !maps.Equal(old.Labels, want.Labels) || !sameItems(old.Subsets, want.Subsets) {
			next := state.Edit(old)
			next.Labels, next.Subsets = want.Labels, want.Subsets
			d.Put(next, reason)
		}
	}
	wanted := service.endpointSlices()
	for _, want := range wanted {
		old := state.Get[*discoveryv1.EndpointSlice](d, want.Namespace, want.Name)
		if old == nil {
			want.UID, want.CreationTimestamp, want.Generation = d.NewUID(), metav1.NewTime(d.Now), 1
			d.Put(want, reason)
		} else if !maps.Equal(old.Labels, want.Labels) || !sameItems(old.Endpoints, want.Endpoints) || !sameItems(old.Ports, want.Ports) {
			next := state.Edit(old)
			next.Labels, next.Endpoints, next.Ports = want.Labels, want.Endpoints, want.Ports
			next.Generation++
			d.Put(next, reason)
		}
	}
	for _, old := range have.slices {
		if !slices.ContainsFunc(wanted, func(want *discoveryv1.EndpointSlice) bool { return want.Name == old.Name }) {
			d.Remove(old, reason)
		}
	}
}

func sameItems[T any](a, b []T) bool { return len(a)+len(b) == 0 || reflect.DeepEqual(a, b) }

func removeOrphans(d *state.Draft, orphans map[types.NamespacedName]published) {
	var objects []state.Object
	for _, have := range orphans {
		if have.endpoints != nil && have.endpoints.Labels[labelEndpointsManager] == manager {
			objects = append(objects, have.endpoints)
		}
		for _, slice := range have.slices {
			objects = append(objects, slice)
		}
	}
	slices.SortStableFunc(objects, func(a, b state.Object) int { return strings.Compare(state.KeyOf(a), state.KeyOf(b)) })
	for _, obj := range objects {
		if !full(d) {
			d.Remove(obj, "its Service is gone")
		}
	}
}
