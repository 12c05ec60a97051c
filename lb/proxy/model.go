package proxy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/micro-cloud-node/mcn/lb/endpoints"
	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// inputs are the kinds that the model is made from.
var inputs = append([]state.Object{&api.Farm{}, &networkingv1.Ingress{}}, endpoints.Inputs...)

// frontend is something that clients connect to.
type frontend struct {
	// address is the zero value for every address of the host but loopback.
	address  netip.Addr
	protocol byte
	port     uint16
	// inside is true of a frontend that pods and the host get, in place of the one that all others get.
	inside bool
}

// route is where a frontend's connections go. With no targets they are refused.
type route struct {
	targets []netip.AddrPort
	// affinity is how long a client stays with a target, among the routes of one group.
	affinity time.Duration
	group    string
	// sources, unless nil, are the only clients that are let in.
	sources []netip.Prefix
}

func (r *route) equal(other *route) bool {
	return r == other || (other != nil && slices.Equal(r.targets, other.targets) && r.affinity == other.affinity &&
		r.group == other.group && (r.sources == nil) == (other.sources == nil) && slices.Equal(r.sources, other.sources))
}

// claim is an object's wish for a frontend.
type claim struct {
	frontend
	route *route
	// insideRoute, if set, is for pods and the host.
	insideRoute *route
	owner       state.Object
	// allocated is true where the API has made sure that no other Service has the same frontend.
	allocated bool
}

// problem is a claim that this MCN does not grant.
type problem struct {
	owner   state.Object
	message string
}

// model is all that one view asks of this MCN's proxy.
type model struct {
	routes   map[frontend]*route
	services []*endpoints.Service
	members  []netip.Addr
	// lost are the pod ranges of the MCNs that are lost, and their own addresses, where pods with hostNetwork are.
	lost     []netip.Prefix
	problems []problem
}

// modeller makes models, and remembers the claims of the Services that have not changed.
type modeller struct {
	config   Config
	resolver endpoints.Resolver
	balanced bool
	claims   map[*endpoints.Service][]claim
}

func (m *modeller) build(view *state.View) *model {
	if balanced := lookup.Farm(view).Spec.Balancer != nil; balanced != m.balanced {
		m.balanced, m.claims = balanced, nil
	}
	next := &model{services: m.resolver.All(view)}
	next.routes = make(map[frontend]*route, len(next.services)+3)
	for _, member := range state.List[*api.Member](view, "") {
		if member.Spec.Address.Is4() {
			next.members = append(next.members, member.Spec.Address)
		}
		if node := state.Get[*corev1.Node](view, "", member.Spec.NodeName); node != nil && lookup.NodeLost(node) {
			next.lost = append(next.lost, member.Spec.PodCIDR, netip.PrefixFrom(member.Spec.Address, member.Spec.Address.BitLen()))
		}
	}
	m.addOwnRoutes(next)

	var contested []claim
	known := make(map[*endpoints.Service][]claim, len(next.services))
	for _, service := range next.services {
		claims, cached := m.claims[service]
		if !cached {
			claims = m.serviceClaims(service)
		}
		known[service] = claims
		for _, c := range claims {
			if c.allocated {
				next.grant(c)
			} else {
				contested = append(contested, c)
			}
		}
	}
	m.claims = known
	m.settle(view, next, append(contested, m.hostPortClaims(view)...))
	return next
}

// addOwnRoutes leads to this MCN's own API server and DNS, which work even when it is cut off.
func (m *modeller) addOwnRoutes(next *model) {
	const apiServicePort, dnsServicePort = 443, 53
	apiServer := &route{targets: []netip.AddrPort{netip.AddrPortFrom(m.config.Address, api.APIPort)}}
	next.routes[frontend{address: lookup.APIServiceIP(m.config.ServiceCIDR), protocol: unix.IPPROTO_TCP, port: apiServicePort}] = apiServer
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
		dns := frontend{address: lookup.DNSServiceIP(m.config.ServiceCIDR), protocol: protocol, port: dnsServicePort}
		next.routes[dns] = &route{targets: []netip.AddrPort{m.config.DNS}}
	}
}

func (next *model) grant(c claim) {
	if next.routes[c.frontend] != nil {
		return
	}
	next.routes[c.frontend] = c.route
	if c.insideRoute != nil {
		c.inside = true
		next.routes[c.frontend] = c.insideRoute
	}
}

// settle grants the claims that anyone may make. The oldest object wins.
func (m *modeller) settle(view *state.View, next *model, claims []claim) {
	slices.SortStableFunc(claims, func(a, b claim) int {
		return a.owner.GetCreationTimestamp().Compare(b.owner.GetCreationTimestamp().Time)
	})
	ingress := len(state.List[*networkingv1.Ingress](view, "")) > 0
	holders := map[frontend]state.Object{}
	for _, c := range claims {
		var why string
		onHost := !c.address.IsValid() || slices.Contains(next.members, c.address) || m.config.FarmPodCIDR.Contains(c.address)
		switch holder := holders[c.frontend]; {
		case holder == c.owner:
			continue
		case holder != nil:
			why = fmt.Sprintf("%s %s has it", view.Schema().TypeOf(holder).GVK.Kind, state.KeyOf(holder))
		case c.address.IsValid() && (!c.address.IsGlobalUnicast() || m.config.ServiceCIDR.Contains(c.address)):
			why = "that address cannot be forwarded"
		case next.routes[c.frontend] != nil:
			why = "it is a Service's node port"
		case onHost:
			why = reservedFor(c.frontend, ingress)
		}
		if why != "" {
			next.problems = append(next.problems, problem{c.owner, fmt.Sprintf("%s is not published: %s", c.frontend, why)})
			continue
		}
		holders[c.frontend] = c.owner
		next.grant(c)
	}
}

// reservedFor says why a port of the host is never forwarded, or nothing if it may be.
func reservedFor(f frontend, ingress bool) string {
	const ssh, http, https = 22, 80, 443
	switch tcp := f.protocol == unix.IPPROTO_TCP; {
	case slices.Contains([]uint16{api.APIPort, api.StatusPort, api.GossipPort, api.PeerPort, api.VXLANPort, api.DNSPort}, f.port):
		return "mcnd uses that port"
	case tcp && f.port == ssh:
		return "that port is kept for the machine's SSH server"
	case tcp && ingress && (f.port == http || f.port == https):
		return "the built-in ingress uses that port while an Ingress exists"
	}
	return ""
}

func (f frontend) String() string {
	text := fmt.Sprintf("TCP port %d", f.port)
	if f.protocol == unix.IPPROTO_UDP {
		text = fmt.Sprintf("UDP port %d", f.port)
	}
	if f.address.IsValid() {
		return text + " of " + f.address.String()
	}
	return text
}

// service finds a Service by name, or returns nil.
func (next *model) service(namespace, name string) *endpoints.Service {
	i, found := slices.BinarySearchFunc(next.services, state.Key(namespace, name), func(s *endpoints.Service, key string) int {
		return cmp.Compare(s.Namespace+"/"+s.Name, key)
	})
	if !found {
		return nil
	}
	return next.services[i]
}
