package endpoints

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Inputs are the kinds that a Service's backends depend on.
var Inputs = []state.Object{
	&corev1.Service{}, &corev1.Pod{}, &corev1.Node{}, &api.Member{}, &legacyEndpoints{}, &discoveryv1.EndpointSlice{},
}

// Resolver finds the backends of all Services. A Service whose inputs are those of the
// last call comes back as the same pointer, so callers can skip it. The zero value is ready.
type Resolver struct {
	live, avoided map[string]bool
	known         map[*corev1.Service]*Service
}

// Avoid leaves out the backends on some Nodes, from each Service that has a ready one elsewhere.
func (res *Resolver) Avoid(nodes map[string]bool) { res.avoided, res.known = nodes, nil }

func (res *Resolver) dropAvoided(service *Service) {
	if len(res.avoided) > 0 && slices.ContainsFunc(service.Backends, func(b Backend) bool { return b.Ready && !res.avoided[b.NodeName] }) {
		service.Backends = slices.DeleteFunc(service.Backends, func(b Backend) bool { return res.avoided[b.NodeName] })
	}
}

// All returns every Service, in key order.
func (res *Resolver) All(r state.Reader) []*Service {
	if live := liveNodes(r); !maps.Equal(live, res.live) {
		res.live, res.known = live, nil
	}
	services := state.List[*corev1.Service](r, "")
	all, known := make([]*Service, len(services)), make(map[*corev1.Service]*Service, len(services))
	var index *namespaceIndex
	var sources []state.Object
	for i, service := range services {
		if index == nil || index.namespace != service.Namespace {
			index = &namespaceIndex{reader: r, namespace: service.Namespace}
		}
		sources = index.appendSources(sources[:0], service)
		if all[i] = res.known[service]; all[i] == nil || !slices.Equal(all[i].sources, sources) {
			all[i] = build(service, slices.Clone(sources), res.live)
			res.dropAvoided(all[i])
		}
		known[service] = all[i]
	}
	res.known = known
	return all
}

// Of finds the backends of one Service.
func Of(r state.Reader, service *corev1.Service) *Service {
	index := &namespaceIndex{reader: r, namespace: service.Namespace}
	return build(service, index.appendSources(nil, service), liveNodes(r))
}

func liveNodes(r state.Reader) map[string]bool {
	live := map[string]bool{}
	for _, node := range state.List[*corev1.Node](r, "") {
		if !lookup.NodeLost(node) {
			live[node.Name] = true
		}
	}
	return live
}

type label struct{ key, value string }

// namespaceIndex finds the sources of one namespace's Services. It builds its tables when first asked.
type namespaceIndex struct {
	reader    state.Reader
	namespace string
	pods      map[label][]*corev1.Pod
	slices    map[string][]state.Object
}

func (x *namespaceIndex) appendSources(sources []state.Object, service *corev1.Service) []state.Object {
	switch {
	case service.Spec.Type == corev1.ServiceTypeExternalName:
		return sources
	case IsAPI(service):
		for _, member := range state.List[*api.Member](x.reader, "") {
			if node := state.Get[*corev1.Node](x.reader, "", member.Spec.NodeName); node != nil && lookup.NodeReady(node) {
				sources = append(sources, member)
			}
		}
		return sources
	case hasSelector(service):
		for _, pod := range x.candidates(service.Spec.Selector) {
			if len(service.Spec.Selector) == 1 || Selects(service, pod) {
				sources = append(sources, pod)
			}
		}
	default:
		given := state.Get[*legacyEndpoints](x.reader, service.Namespace, service.Name)
		if given != nil && given.Labels[discoveryv1.LabelSkipMirror] != "true" {
			sources = append(sources, given)
		}
	}
	return append(sources, x.usersSlices(service.Name)...)
}

// candidates returns the pods that have the selector's rarest label.
func (x *namespaceIndex) candidates(selector map[string]string) []*corev1.Pod {
	if x.pods == nil {
		x.pods = map[label][]*corev1.Pod{}
		for _, pod := range state.List[*corev1.Pod](x.reader, x.namespace) {
			if pod.Status.PodIP == "" || lookup.PodFinished(pod) {
				continue
			}
			for key, value := range pod.Labels {
				x.pods[label{key, value}] = append(x.pods[label{key, value}], pod)
			}
		}
	}
	var fewest []*corev1.Pod
	for key, value := range selector {
		pods := x.pods[label{key, value}]
		if pods == nil {
			return nil
		}
		if fewest == nil || len(pods) < len(fewest) {
			fewest = pods
		}
	}
	return fewest
}

func (x *namespaceIndex) usersSlices(service string) []state.Object {
	if x.slices == nil {
		x.slices = map[string][]state.Object{}
		for _, slice := range state.List[*discoveryv1.EndpointSlice](x.reader, x.namespace) {
			if slice.Labels[discoveryv1.LabelManagedBy] != manager {
				name := slice.Labels[discoveryv1.LabelServiceName]
				x.slices[name] = append(x.slices[name], slice)
			}
		}
	}
	return x.slices[service]
}
