package scheduler

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podresource "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/weights"
)

// rules are a pod's demands on its MCN other than units, parsed once.
type rules struct {
	required  nodeaffinity.RequiredNodeAffinity
	preferred *nodeaffinity.PreferredSchedulingTerms
	ports     []corev1.ContainerPort
	// devices are the resources that are counted apart from units, such as GPUs and ephemeral storage, in name order.
	devices []device
	terms   []term
	// usesClaims is true of a pod with a persistent volume.
	usesClaims bool
	// tolerations include those that the pod's requests imply.
	tolerations []corev1.Toleration
	auxiliary   bool
	// evictedFrom is the MCN that an unplaced pod should not be sent back to, or is empty.
	evictedFrom string
}

type device struct {
	name  corev1.ResourceName
	count int64
}

func (p *Pod) parsed() *rules {
	if p.rules != nil {
		return p.rules
	}
	p.rules = &rules{
		required:   nodeaffinity.NewRequiredNodeAffinity(p.Spec.NodeSelector, p.Spec.Affinity),
		terms:      termsOf(p.Pod),
		usesClaims: lookup.UsesClaims(&p.Spec) || p.VolumeGroup != nil,
	}
	p.rules.tolerations, p.rules.auxiliary = p.Spec.Tolerations, AuxiliaryPod(p.Namespace, p.Annotations)
	if !Placed(p.Pod) {
		p.rules.evictedFrom = EvictedFrom(p.Pod)
	}
	a := p.Spec.Affinity
	if a != nil && a.NodeAffinity != nil && len(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
		// Preferences that cannot be parsed are no preferences.
		p.rules.preferred, _ = nodeaffinity.NewPreferredSchedulingTerms(a.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	wantsDevices := false
	for _, containers := range [][]corev1.Container{p.Spec.InitContainers, p.Spec.Containers} {
		for i := range containers {
			p.rules.ports = append(p.rules.ports, hostPorts(&containers[i], p.Spec.HostNetwork)...)
			for name := range containers[i].Resources.Requests {
				wantsDevices = wantsDevices || isDevice(name)
			}
		}
	}
	if wantsDevices {
		p.rules.devices, p.rules.tolerations = devicesOf(p.Pod), Tolerations(&p.Spec)
	}
	return p.rules
}

func hostPorts(container *corev1.Container, hostNetwork bool) (ports []corev1.ContainerPort) {
	for _, port := range container.Ports {
		if hostNetwork {
			port.HostPort = port.ContainerPort
		}
		if port.Protocol == "" {
			port.Protocol = corev1.ProtocolTCP
		}
		if port.HostPort != 0 {
			ports = append(ports, port)
		}
	}
	return ports
}

func portsClash(a, b corev1.ContainerPort) bool {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol &&
		(a.HostIP == b.HostIP || everywhere(a.HostIP) || everywhere(b.HostIP))
}

func isDevice(name corev1.ResourceName) bool {
	if name == corev1.ResourceEphemeralStorage {
		return true
	}
	return name != api.ResourceUnits &&
		(strings.Contains(string(name), "/") || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix))
}

func devicesOf(pod *corev1.Pod) (devices []device) {
	requests := podresource.PodRequests(pod, podresource.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if count := weights.Amount(requests[name], 0); isDevice(name) && count > 0 {
			devices = append(devices, device{name, count})
		}
	}
	return devices
}

// DependsOnPods reports whether a pod has affinity to pods, topology spread or stickiness. Placing a pod on one
// MCN can then change whether this one may go to another.
func (p *Pod) DependsOnPods() bool {
	return len(p.parsed().terms) > 0 || len(p.Spec.TopologySpreadConstraints) > 0 || p.Sticky()
}

// Alike reports whether placement cannot tell two pods apart, so that a refusal of one holds for the other.
func Alike(a, b *Pod) bool {
	return !a.parsed().usesClaims && !b.parsed().usesClaims && stickAlike(a, b) &&
		a.Workload() == b.Workload() && a.Overflow == b.Overflow && a.Pinned == b.Pinned &&
		a.parsed().evictedFrom == b.parsed().evictedFrom &&
		a.Namespace == b.Namespace && maps.Equal(a.Labels, b.Labels) && sameNeeds(a, b)
}

// sameNeeds reports whether two pods ask the same of an MCN, whatever they are called and belong to.
func sameNeeds(a, b *Pod) bool {
	return a.Demand == b.Demand && Priority(a.Pod) == Priority(b.Pod) && maps.Equal(a.Spec.NodeSelector, b.Spec.NodeSelector) &&
		slices.Equal(a.parsed().ports, b.parsed().ports) &&
		slices.Equal(a.parsed().devices, b.parsed().devices) && a.Auxiliary() == b.Auxiliary() &&
		reflect.DeepEqual(a.Spec.Affinity, b.Spec.Affinity) && reflect.DeepEqual(a.Spec.Tolerations, b.Spec.Tolerations) &&
		reflect.DeepEqual(a.Spec.TopologySpreadConstraints, b.Spec.TopologySpreadConstraints)
}
