package admit

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	firstNodePort, lastNodePort = 30000, 32767
	// APIService is the key of the Service through which pods reach the API.
	APIService = "default/kubernetes"
)

// pool is a range of cluster IPs or node ports, and who holds each. The Services
// themselves are the only record of that, so nothing can leak.
type pool struct {
	first, size uint32
	// low is how many numbers at the start are given out last, since manifests tend to name those.
	low uint32
	// holders has the numbers that are reserved, or that this allocation has given out.
	holders map[uint32]string
	// services returns the Services that have a number. The one whose key is own is being replaced, and does not count.
	services func(n uint32) []*corev1.Service
	own      string
}

// holder names who has a number, or is empty.
func (p *pool) holder(n uint32) string {
	for _, service := range p.services(n) {
		if key := state.KeyOf(service); key != p.own {
			return "Service " + key
		}
	}
	return p.holders[n]
}

// take gives a free number to a holder.
func (p *pool) take(random *rand.Rand, holder string) (uint32, bool) {
	high := p.size - p.low
	start := random.Uint32N(high)
	for i := range p.size {
		n := p.first + i - high
		if i < high {
			n = p.first + p.low + (start+i)%high
		}
		if p.holder(n) == "" {
			p.holders[n] = holder
			return n, true
		}
	}
	return 0, false
}

func (p *pool) contains(n uint32) bool { return n >= p.first && n-p.first < p.size }

// ServiceAddresses gives a Service the cluster IP and node ports that it lacks, and checks those that it names.
func ServiceAddresses(d *state.Draft, service, old *corev1.Service) field.ErrorList {
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	var errs field.ErrorList
	newIP := service.Spec.ClusterIP != corev1.ClusterIPNone && (old == nil || old.Spec.ClusterIP == "")
	if newIP {
		errs = clusterIP(d, service)
	}
	if hasNodePorts(service) {
		errs = append(errs, allocateNodePorts(d, service)...)
	}
	if len(errs) == 0 && (newIP || (old != nil && !slices.Equal(lookup.NodePorts(service), lookup.NodePorts(old)))) {
		d.DependOnAll(service)
	}
	return errs
}

func clusterIP(d *state.Draft, service *corev1.Service) field.ErrorList {
	spec, path := &service.Spec, specPath.Child("clusterIP")
	cidr, err := netip.ParsePrefix(lookup.Farm(d).Status.ServiceCIDR)
	if err != nil {
		return field.ErrorList{field.InternalError(path, err)}
	}
	size := uint32(1)<<(32-cidr.Bits()) - 2
	ips := pool{
		first: number(cidr.Masked().Addr()) + 1, size: size, low: min(size/16, 256), holders: map[uint32]string{},
		services: func(n uint32) []*corev1.Service { return lookup.ServicesAt(d, address(n)) }, own: state.KeyOf(service),
	}
	ips.holders[number(lookup.DNSServiceIP(cidr))] = "the farm's DNS"
	if state.KeyOf(service) != APIService {
		ips.holders[number(lookup.APIServiceIP(cidr))] = "Service " + APIService
	}
	if spec.ClusterIP == "" {
		n, ok := ips.take(d.Rand, service.Name)
		if !ok {
			return field.ErrorList{field.Forbidden(path, fmt.Sprintf("every address of the service range %s is taken", cidr))}
		}
		spec.ClusterIP = address(n).String()
		spec.ClusterIPs = []string{spec.ClusterIP}
		return nil
	}
	ip, err := netip.ParseAddr(spec.ClusterIP)
	if err != nil || !ip.Is4() || !ips.contains(number(ip)) {
		return field.ErrorList{
			field.Invalid(path, spec.ClusterIP,
				"provided IP is not in the valid range. The range of valid IPs is "+cidr.String()),
		}
	}
	if holder := ips.holder(number(ip)); holder != "" {
		return field.ErrorList{field.Invalid(path, spec.ClusterIP, "provided IP is already allocated to "+holder)}
	}
	return nil
}

func number(ip netip.Addr) uint32 { return binary.BigEndian.Uint32(ip.AsSlice()) }

func address(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, n)))
}

func allocateNodePorts(d *state.Draft, service *corev1.Service) field.ErrorList {
	ports := pool{
		first: firstNodePort, size: lastNodePort - firstNodePort + 1, low: 86, holders: map[uint32]string{},
		services: func(n uint32) []*corev1.Service { return lookup.ServicesOnNodePort(d, int32(n)) }, own: state.KeyOf(service),
	}
	if errs := checkNodePorts(&ports, service); len(errs) > 0 {
		return errs
	}
	for _, port := range lookup.NodePorts(service) {
		ports.holders[uint32(port)] = service.Name
	}
	spec, full := &service.Spec, false
	take := func() int32 {
		n, ok := ports.take(d.Rand, service.Name)
		full = full || !ok
		return int32(n)
	}
	for i, port := range spec.Ports {
		if full || port.NodePort != 0 || (spec.AllocateLoadBalancerNodePorts != nil && !*spec.AllocateLoadBalancerNodePorts) {
			continue
		}
		// The TCP and UDP sides of one port share a number.
		twin := slices.IndexFunc(spec.Ports, func(p corev1.ServicePort) bool { return p.Port == port.Port && p.NodePort != 0 })
		if twin >= 0 {
			spec.Ports[i].NodePort = spec.Ports[twin].NodePort
		} else {
			spec.Ports[i].NodePort = take()
		}
	}
	if needsHealthPort(service) && spec.HealthCheckNodePort == 0 {
		spec.HealthCheckNodePort = take()
	}
	if full {
		return field.ErrorList{
			field.Forbidden(specPath.Child("ports"),
				fmt.Sprintf("every node port from %d to %d is taken", firstNodePort, lastNodePort)),
		}
	}
	return nil
}

func checkNodePorts(ports *pool, service *corev1.Service) (errs field.ErrorList) {
	check := func(path *field.Path, port int32) {
		switch holder := ports.holder(uint32(port)); {
		case port == 0:
		case !ports.contains(uint32(port)):
			errs = append(errs, field.Invalid(path, port,
				fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %d-%d",
					firstNodePort, lastNodePort)))
		case holder != "":
			errs = append(errs, field.Invalid(path, port, "provided port is already allocated to "+holder))
		}
	}
	health := service.Spec.HealthCheckNodePort
	check(specPath.Child("healthCheckNodePort"), health)
	if health != 0 {
		ports.holders[uint32(health)] = "this Service's health check"
	}
	for i, port := range service.Spec.Ports {
		check(specPath.Child("ports").Index(i).Child("nodePort"), port.NodePort)
	}
	return errs
}
