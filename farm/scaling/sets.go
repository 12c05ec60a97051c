package scaling

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/weights"
)

type set struct {
	*api.NodeSet
	// status is saved at the end of the pass if it has changed.
	status   api.NodeSetStatus
	min, max int32
	size     headcount
	ready    int32
	// stuck says why the set is larger than it may be.
	stuck string
}

func (p *pass) loadSets() {
	priced := true
	for _, stored := range state.List[*api.NodeSet](p.d, "") {
		s := &set{NodeSet: stored, status: stored.Status}
		s.min, s.max = s.Spec.Limits()
		count, applied := s.Spec.Count, s.status.AppliedCount
		switch {
		case s.DeletionTimestamp != nil:
			s.min, s.max = 0, 0
		case count != nil && (applied == nil || *applied != *count):
			s.min = min(max(*count, s.min), s.max)
			s.max = s.min
		}
		priced = priced && (p.unknown(s) != "" || s.status.Offering.HourlyMicros > 0)
		p.sets = append(p.sets, s)
	}
	offering := func(s *set) *api.Offering { return cmp.Or(s.status.Offering, &api.Offering{}) }
	slices.SortStableFunc(p.sets, func(x, y *set) int {
		a, b := offering(x), offering(y)
		if priced && a.HourlyMicros != b.HourlyMicros {
			return cmp.Compare(a.HourlyMicros, b.HourlyMicros)
		}
		return cmp.Or(cmp.Compare(a.MemoryBytes, b.MemoryBytes), cmp.Compare(a.MilliCPU, b.MilliCPU))
	})
}

func (p *pass) setNamed(name string) *set {
	for _, s := range p.sets {
		if s.Name == name {
			return s
		}
	}
	return nil
}

// unknown says why the farm does not know what the set's machines are like, or is empty.
func (p *pass) unknown(s *set) string {
	switch offering := s.status.Offering; {
	case p.spec.Cloud == nil:
		return p.halted()
	case offering == nil || offering.Cloud != p.spec.Cloud.Name:
		return "the cloud has not yet described its type of machine"
	default:
		return offering.Unavailable
	}
}

// obstacle says why the set cannot launch a machine now, or is empty.
func (p *pass) obstacle(s *set) string {
	if why := cmp.Or(p.halted(), p.unknown(s)); why != "" {
		return why
	}
	switch backoff := s.status.Backoff; {
	case backoff != nil && !p.due(backoff.Until.Time):
		return fmt.Sprintf("launches wait until %s because %s", backoff.Until.UTC().Format(time.RFC3339), backoff.Reason)
	case p.size.held >= *p.spec.MaxNodes:
		return fmt.Sprintf("the farm is at its maxNodes of %d", *p.spec.MaxNodes)
	case s.size.held >= s.max:
		return fmt.Sprintf("it is at its limit of %s", weights.Count(s.max, "machine"))
	}
	return p.stampede(s)
}

func (s *set) machineSpec() api.MachineSpec {
	offering := s.status.Offering
	labels := map[string]string{}
	maps.Copy(labels, s.Spec.Template.Metadata.Labels)
	labels[api.LabelNodeSet] = s.Name
	labels[api.LabelInstanceType], labels[corev1.LabelInstanceTypeStable] = offering.InstanceType, offering.InstanceType
	return api.MachineSpec{Cloud: offering.Cloud, NodeSet: s.Name, InstanceType: offering.InstanceType, NodeLabels: labels}
}

// ExpectedNode is the Node that a new machine of a NodeSet will be once it is ready.
// The set's status must have an offering.
func ExpectedNode(name string, spec *api.MachineSpec, status *api.NodeSetStatus) *corev1.Node {
	labels := api.PlatformLabels(status.Offering.Arch)
	labels[corev1.LabelHostname] = name
	maps.Copy(labels, spec.NodeLabels)
	capacity := status.Capacity
	if capacity == nil {
		capacity = corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewMilliQuantity(status.Offering.MilliCPU, resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(status.Offering.MemoryBytes, resource.BinarySI),
			corev1.ResourcePods:   *resource.NewQuantity(api.MaxPods, resource.DecimalSI),
		}
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Status: corev1.NodeStatus{
			Capacity:   capacity.DeepCopy(),
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
}

// reportSets brings each NodeSet's status up to date.
func (p *pass) reportSets() {
	for _, s := range p.sets {
		s.status.Desired, s.status.Ready = min(max(s.size.staying, s.min), s.max), s.ready
		switch {
		case s.size.staying < s.min:
			s.status.Message = p.obstacle(s)
		case s.size.staying > s.max:
			s.status.Message = cmp.Or(p.halted(), s.stuck)
		case s.status.Backoff != nil:
			s.status.Message = "the last launch failed because " + s.status.Backoff.Reason
		default:
			s.status.Message = p.unknown(s)
		}
		if p.halted() == "" && p.unknown(s) == "" {
			s.status.AppliedCount = s.Spec.Count
		}
	}
}
