package lookup

import (
	"net/netip"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// tagPublished is on the Services whose status the balancer may have to write or clear.
const tagPublished = "published"

// ServiceTags index a Service for the look-ups below.
func ServiceTags(obj state.Object) (tags []string) {
	service := obj.(*corev1.Service)
	if service.Spec.ClusterIP != "" {
		tags = append(tags, service.Spec.ClusterIP)
	}
	for _, port := range NodePorts(service) {
		tags = append(tags, nodePortTag(port))
	}
	hasStatus := len(service.Status.LoadBalancer.Ingress) > 0 || len(service.Status.Conditions) > 0
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer || hasStatus {
		tags = append(tags, tagPublished)
	}
	return tags
}

func nodePortTag(port int32) string { return ":" + strconv.Itoa(int(port)) }

// NodePorts returns the node ports that a Service has, with that of its health check.
func NodePorts(service *corev1.Service) []int32 {
	ports := []int32{service.Spec.HealthCheckNodePort}
	for _, port := range service.Spec.Ports {
		ports = append(ports, port.NodePort)
	}
	return slices.DeleteFunc(ports, func(port int32) bool { return port == 0 })
}

// ServicesAt returns the Services that have a cluster IP.
func ServicesAt(r state.Reader, clusterIP netip.Addr) []*corev1.Service {
	return servicesTagged(r, clusterIP.String())
}

// ServicesOnNodePort returns the Services that have a node port.
func ServicesOnNodePort(r state.Reader, port int32) []*corev1.Service {
	return servicesTagged(r, nodePortTag(port))
}

// PublishedServices returns, in key order, the Services of type LoadBalancer, and any other whose status is not empty.
func PublishedServices(r state.Reader) []*corev1.Service { return servicesTagged(r, tagPublished) }

func servicesTagged(r state.Reader, tag string) (services []*corev1.Service) {
	for entry := range r.Tagged(r.Schema().TypeOf(&corev1.Service{}), tag) {
		services = append(services, entry.Object().(*corev1.Service))
	}
	return services
}
