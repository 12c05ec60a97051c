package proxy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/lb/endpoints"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// inputs are the kinds that the model is made from.
var inputs = slices.Concat(lookup.IngressInputs, endpoints.Inputs)

// binding is a Service's or a pod's request to publish a frontend, with the route that its connections are to take.
type binding struct {
	frontend
	route *route
	// insideRoute, if set, replaces route for clients that are pods or the host itself.
	insideRoute *route
	owner       state.Object
	// allocated is true where the API has made sure that no other Service has the same frontend.
	allocated bool
}

// problem is a binding that this MCN refuses, with the reason. It becomes a Warning event on the owner.
type problem struct {
	owner   state.Object
	message string
}

// model is what the proxy derives from one view, apart from the routes. Goroutines share it, so it is immutable.
type model struct {
	services endpoints.Services
	members  []netip.Addr
	// lost are the pod ranges of the MCNs that are lost, and their own addresses, where pods with hostNetwork are.
	lost []netip.Prefix
	// live are the same ranges of the MCNs that are not lost. An MCN whose Node is deleted is in neither list.
	live     []netip.Prefix
	problems []problem
	// wakes is true if any Service wakes on request.
	wakes bool
	// checked has the Services that have a healthCheckNodePort, by that port.
	checked map[int32]*endpoints.Service
}

// modeller builds a model from each view, and updates the routes of only those Services that have changed.
type modeller struct {
	config   Config
	resolver endpoints.Resolver
	routing  routing
	balanced bool
	// balancerSources are the addresses from which the balancer connects, where they are known.
	balancerSources []string
	services        endpoints.Services
	// allocated are each Service's cluster IP and node port frontends, which the API server keeps unique.
	allocated map[*endpoints.Service][]frontend
	// contested are each Service's other bindings, by the Service's key. Another object may ask for the same frontend.
	contested map[string][]binding
	// settled are the frontends that contested bindings and host ports won in the last build.
	settled []frontend
	// waking counts the Services that wake on request.
	waking  int
	checked map[int32]*endpoints.Service
}

// newModeller starts with the routes to this MCN's own API server and DNS, which work even when it is cut off.
func newModeller(config Config) *modeller {
	const apiServicePort, dnsServicePort = 443, 53
	m := &modeller{
		config:    config,
		routing:   newRouting(),
		allocated: map[*endpoints.Service][]frontend{},
		contested: map[string][]binding{},
		checked:   map[int32]*endpoints.Service{},
	}
	apiServer := &route{targets: []netip.AddrPort{netip.AddrPortFrom(config.Address, api.APIPort)}}
	m.routing.set(frontend{
		address:  lookup.APIServiceIP(config.ServiceCIDR),
		protocol: unix.IPPROTO_TCP,
		port:     apiServicePort,
	}, apiServer)
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		dns := frontend{address: lookup.DNSServiceIP(config.ServiceCIDR), protocol: protocol, port: dnsServicePort}
		m.routing.set(dns, &route{targets: []netip.AddrPort{config.DNS}})
	}
	return m
}

func (m *modeller) build(view *state.View) *model {
	next := &model{services: m.resolver.All(view)}
	for _, member := range state.List[*api.Member](view, "") {
		if member.Spec.Address.Is4() {
			next.members = append(next.members, member.Spec.Address)
		}
		if node := state.Get[*corev1.Node](view, "", member.Spec.NodeName); node != nil {
			ranges := &next.live
			if lookup.NodeLost(node) {
				ranges = &next.lost
			}
			*ranges = append(*ranges, member.Spec.PodCIDR, netip.PrefixFrom(member.Spec.Address, member.Spec.Address.BitLen()))
		}
	}
	m.routing.revoke(m.settled)
	farm := lookup.Farm(view)
	balanced := farm.Spec.Balancer != nil
	if balanced != m.balanced || !slices.Equal(farm.Status.Balancer.Sources, m.balancerSources) {
		m.allocate(nil)
		m.balanced = balanced
		m.balancerSources = farm.Status.Balancer.Sources
	}
	m.allocate(next.services)
	next.wakes = m.waking > 0
	next.checked = maps.Clone(m.checked)
	var contested []binding
	for _, key := range slices.Sorted(maps.Keys(m.contested)) {
		contested = append(contested, m.contested[key]...)
	}
	m.settle(view, next, append(contested, m.hostPortBindings(view)...))
	return next
}

// allocate renews the bindings of the Services that changed. It revokes all the old ones before it grants
// a new one, since a frontend may have passed from one Service to another.
func (m *modeller) allocate(services endpoints.Services) {
	var fresh []*endpoints.Service
	for was, is := range services.Since(m.services) {
		if was != nil {
			m.routing.revoke(m.allocated[was])
			delete(m.allocated, was)
			delete(m.contested, state.KeyOf(was))
			delete(m.checked, was.Spec.HealthCheckNodePort)
		}
		if is != nil {
			fresh = append(fresh, is)
		}
		if was != nil && sleeping.Wakes(was.Service) {
			m.waking--
		}
		if is != nil && sleeping.Wakes(is.Service) {
			m.waking++
		}
	}
	for _, service := range fresh {
		if port := service.Spec.HealthCheckNodePort; port != 0 {
			m.checked[port] = service
		}
		for _, b := range m.serviceBindings(service) {
			if b.allocated {
				m.allocated[service] = append(m.allocated[service], m.routing.grant(b)...)
			} else {
				m.contested[state.KeyOf(service)] = append(m.contested[state.KeyOf(service)], b)
			}
		}
	}
	m.services = services
}

// settle grants the bindings that can conflict, such as host ports and external IPs. The oldest object wins.
func (m *modeller) settle(view *state.View, next *model, bindings []binding) {
	slices.SortStableFunc(bindings, func(a, b binding) int {
		return a.owner.GetCreationTimestamp().Compare(b.owner.GetCreationTimestamp().Time)
	})
	ingress := len(lookup.OwnIngresses(view)) > 0
	holders := map[frontend]state.Object{}
	m.settled = nil
	for _, b := range bindings {
		var why string
		onHost := !b.address.IsValid() || slices.Contains(next.members, b.address) || m.config.FarmPodCIDR.Contains(b.address)
		switch holder := holders[b.frontend]; {
		case holder == b.owner:
			continue
		case holder != nil:
			why = fmt.Sprintf("%s %s has it", view.Schema().TypeOf(holder).GVK.Kind, state.KeyOf(holder))
		case b.address.IsValid() && (!b.address.IsGlobalUnicast() || m.config.ServiceCIDR.Contains(b.address)):
			why = "that address cannot be forwarded"
		case m.routing.routes[b.frontend] != nil:
			why = "it is a Service's node port"
		case onHost:
			why = reservedFor(b.frontend, ingress)
		}
		if why != "" {
			next.problems = append(next.problems, problem{b.owner, fmt.Sprintf("%s is not published: %s", b.frontend, why)})
			continue
		}
		holders[b.frontend] = b.owner
		m.settled = append(m.settled, m.routing.grant(b)...)
	}
}

// reservedFor says why a port of the host is never forwarded, or nothing if it may be.
func reservedFor(f frontend, ingress bool) string {
	const ssh, http, https, kubelet = 22, 80, 443, 10250
	switch tcp := f.protocol == unix.IPPROTO_TCP; {
	case slices.Contains([]uint16{api.APIPort, api.StatusPort, api.GossipPort, api.PeerPort, api.VXLANPort, api.DNSPort}, f.port):
		return "mcnd uses that port"
	case tcp && f.port == kubelet:
		return "mcnd uses that port"
	case tcp && f.port == ssh:
		return "that port is kept for the machine's SSH server"
	case tcp && ingress && (f.port == http || f.port == https):
		return "the built-in ingress uses that port while an Ingress exists"
	}
	return ""
}
