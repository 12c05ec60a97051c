package admit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Service carries over what was allocated to a Service, which its manifest does
// not repeat, and gives it the farm's one IP family.
func Service(_ state.Reader, service, old *corev1.Service) error {
	spec := &service.Spec
	if old != nil {
		keepAllocated(service, old)
		dropOutgrown(service, old)
	}
	if spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	if spec.ClusterIP != "" && len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	// A headless Service with no selector has no address of its own, so any family suits it.
	anyFamily := spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
	if spec.IPFamilyPolicy == nil {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
		if anyFamily {
			spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
		}
	}
	if anyFamily && *spec.IPFamilyPolicy != corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 1 {
		other := corev1.IPv6Protocol
		if spec.IPFamilies[0] == other {
			other = corev1.IPv4Protocol
		}
		spec.IPFamilies = append(spec.IPFamilies, other)
	}
	return nil
}

func keepAllocated(service, old *corev1.Service) {
	spec, was := &service.Spec, &old.Spec
	if spec.Type != corev1.ServiceTypeExternalName {
		if spec.ClusterIP == "" {
			spec.ClusterIP = was.ClusterIP
		}
		if spec.ClusterIP != was.ClusterIP && slices.Equal(spec.ClusterIPs, was.ClusterIPs) {
			spec.ClusterIPs = nil
		}
		if spec.IPFamilyPolicy == nil {
			spec.IPFamilyPolicy = was.IPFamilyPolicy
		}
	}
	if needsHealthPort(service) && spec.HealthCheckNodePort == 0 {
		spec.HealthCheckNodePort = was.HealthCheckNodePort
	}
	if !hasNodePorts(service) {
		return
	}
	named, held := sets.New(lookup.NodePorts(service)...), map[string]int32{}
	for _, port := range was.Ports {
		held[port.Name] = port.NodePort
	}
	for i, port := range spec.Ports {
		if port.NodePort == 0 && !named.Has(held[port.Name]) {
			spec.Ports[i].NodePort = held[port.Name]
		}
	}
}

// dropOutgrown clears the fields that a Service's old type needed and its new type
// forbids, unless the same update also changes them.
func dropOutgrown(service, old *corev1.Service) {
	spec, was := &service.Spec, &old.Spec
	if spec.Type == corev1.ServiceTypeExternalName && was.Type != spec.Type {
		if spec.ClusterIP == was.ClusterIP {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		dropSame(&spec.IPFamilies, was.IPFamilies)
		dropSame(&spec.IPFamilyPolicy, was.IPFamilyPolicy)
	}
	if hasNodePorts(old) && !hasNodePorts(service) {
		held := sets.New(lookup.NodePorts(old)...)
		for i, port := range spec.Ports {
			if held.Has(port.NodePort) {
				spec.Ports[i].NodePort = 0
			}
		}
	}
	if needsHealthPort(old) && !needsHealthPort(service) {
		dropSame(&spec.HealthCheckNodePort, was.HealthCheckNodePort)
	}
	if lookup.ServiceExternal(old) && !lookup.ServiceExternal(service) {
		dropSame(&spec.ExternalTrafficPolicy, was.ExternalTrafficPolicy)
	}
	if was.Type == corev1.ServiceTypeLoadBalancer && spec.Type != was.Type {
		dropSame(&spec.AllocateLoadBalancerNodePorts, was.AllocateLoadBalancerNodePorts)
		dropSame(&spec.LoadBalancerClass, was.LoadBalancerClass)
		service.Status.LoadBalancer = corev1.LoadBalancerStatus{}
	}
}

func dropSame[T any](field *T, old T) {
	if equality.Semantic.DeepEqual(*field, old) {
		var zero T
		*field = zero
	}
}

func hasNodePorts(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeNodePort || service.Spec.Type == corev1.ServiceTypeLoadBalancer
}

func needsHealthPort(service *corev1.Service) bool {
	return service.Spec.Type == corev1.ServiceTypeLoadBalancer &&
		service.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}
