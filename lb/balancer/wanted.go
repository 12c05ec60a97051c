package balancer

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// The listeners that belong to no Service.
const (
	listenerAPI   = "api"
	listenerHTTP  = "ingress-http"
	listenerHTTPS = "ingress-https"
)

const tcp = string(corev1.ProtocolTCP)

// apiDrain is the drain timeout of the API's listener. It is short: watches never end by themselves, and clients resume them.
const apiDrain = 3 * time.Second

// member is an MCN, and the state that it should have in the balancer.
type member struct {
	node    string
	address netip.Addr
	state   api.BalancerState
	// leaving is true of one that is being taken out, as opposed to one that is unwell for now.
	leaving bool
}

func membersOf(r state.Reader) []member {
	var members []member
	for _, m := range state.List[*api.Member](r, "") {
		node := state.Get[*corev1.Node](r, "", m.Spec.NodeName)
		if node == nil {
			continue
		}
		_, leaving := node.Labels[corev1.LabelNodeExcludeBalancers]
		wanted := api.BalancerDraining
		if lookup.NodeLost(node) {
			wanted = api.BalancerDetached
		} else if lookup.NodeReady(node) && !leaving {
			wanted = api.BalancerAttached
		}
		members = append(members, member{node: node.Name, address: m.Spec.Address, state: wanted, leaving: leaving})
	}
	slices.SortFunc(members, func(a, b member) int { return a.address.Compare(b.address) })
	if slices.ContainsFunc(members, func(m member) bool { return m.state == api.BalancerAttached }) {
		return members
	}
	// If no MCN is Ready, the attached ones stay attached: their proxies still forward, and users need the API to mend them.
	confirmed := lookup.Farm(r).Status.Balancer.Nodes
	for i, m := range members {
		if m.state == api.BalancerDraining && !m.leaving && confirmed[m.node] == api.BalancerAttached {
			members[i].state = api.BalancerAttached
		}
	}
	return members
}

// want returns what the balancer is to carry. leaving says for how long each leaving Node has drained.
func want(r state.Reader, members []member, leaving map[string]time.Duration, drain time.Duration) Wanted {
	wanted := Wanted{FarmID: lookup.Farm(r).Status.ID, Listeners: listenersOf(r)}
	for i := range wanted.Listeners {
		listener, limit := &wanted.Listeners[i], drain
		if listener.Name == listenerAPI {
			limit = min(drain, apiDrain)
		}
		listener.Targets = []Target{}
		for _, m := range members {
			if m.state != api.BalancerDetached && (!m.leaving || leaving[m.node] < limit) {
				listener.Targets = append(listener.Targets, Target{Address: m.address, State: m.state})
			}
		}
	}
	return wanted
}

func ingressListeners() []Listener {
	return []Listener{
		{Name: listenerHTTP, Protocol: tcp, Port: 80, TargetPort: 80, HTTP: true},
		{Name: listenerHTTPS, Protocol: tcp, Port: 443, TargetPort: 443, Opaque: true},
	}
}

func listenersOf(r state.Reader) []Listener {
	listeners := []Listener{{Name: listenerAPI, Protocol: tcp, Port: api.APIPort, TargetPort: api.APIPort, Opaque: true}}
	created := map[string]time.Time{}
	add := func(listener Listener, owner state.Object) {
		listeners = append(listeners, listener)
		created[listener.Name] = owner.GetCreationTimestamp().Time
	}
	for _, service := range lookup.PublishedServices(r) {
		for _, port := range service.Spec.Ports {
			if listener, err := listenerOf(service, port); balanced(service) && err == nil {
				add(listener, service)
			}
		}
	}
	if ingresses := lookup.OwnIngresses(r); len(ingresses) > 0 {
		oldest := slices.MinFunc(ingresses, func(a, b *networkingv1.Ingress) int {
			return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
		})
		for _, listener := range ingressListeners() {
			// An MCN that runs 0.1.0 would take the header for a bad request.
			if lookup.Protocol(r) > api.ProtocolFirst {
				listener.ProxyProtocol = true
				listener.ProxyKey = ProxyKey(r)
			}
			add(listener, oldest)
		}
	}
	slices.SortStableFunc(listeners, func(a, b Listener) int { return created[a.Name].Compare(created[b.Name]) })
	return listeners
}

// balanced is false for a Service with a class, which asks for some other controller.
func balanced(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
}

func listenerOf(service *corev1.Service, port corev1.ServicePort) (Listener, error) {
	listener := Listener{
		Name:    fmt.Sprintf("%s.%s.%s-%d", service.Namespace, service.Name, strings.ToLower(string(port.Protocol)), port.Port),
		Service: service.Namespace + "/" + service.Name, Protocol: string(port.Protocol),
		Port: uint16(port.Port), TargetPort: uint16(port.NodePort), HealthPort: uint16(service.Spec.HealthCheckNodePort),
		Opaque: port.AppProtocol != nil && *port.AppProtocol != "http", HTTP: meantForHTTP(port),
	}
	if sleeping.Wakes(service) {
		listener.CheckPort = api.APIPort
	}
	if port.NodePort == 0 {
		return listener, fmt.Errorf("it has no node port for the balancer to send to: set allocateLoadBalancerNodePorts")
	}
	ranges := service.Spec.LoadBalancerSourceRanges
	if annotated := service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; len(ranges) == 0 && annotated != "" {
		ranges = strings.Split(annotated, ",")
	}
	for _, text := range ranges {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return listener, fmt.Errorf("the source range %q is not a CIDR", text)
		}
		listener.SourceRanges = append(listener.SourceRanges, prefix.Masked())
	}
	return listener, nil
}

// meantForHTTP goes by a port's appProtocol or name, never by its number. A server that speaks first
// may be on any port, and would never be heard if the balancer waited for a request.
func meantForHTTP(port corev1.ServicePort) bool {
	if port.AppProtocol != nil {
		return *port.AppProtocol == "http"
	}
	return port.Name == "http" || strings.HasPrefix(port.Name, "http-")
}
