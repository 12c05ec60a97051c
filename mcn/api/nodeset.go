package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// NodeSet is a group of like machines.
type NodeSet struct {
	own
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   NodeSetSpec   `json:"spec"`
	Status NodeSetStatus `json:"status,omitzero"`
}

// DeepCopyObject implements runtime.Object.
func (n *NodeSet) DeepCopyObject() runtime.Object { return deepCopy(n) }

// NodeSetSpec belongs to the user: the farm never writes it.
type NodeSetSpec struct {
	// Count alone is a fixed size. With Min or Max it is where autoscaling starts from.
	Count *int32 `json:"count,omitempty"`
	// Min is the fewest machines that autoscaling leaves.
	Min *int32 `json:"min,omitempty"`
	// Max is the most machines that autoscaling grows to.
	Max *int32 `json:"max,omitempty"`
	// Template describes the machines.
	Template NodeTemplate `json:"template,omitzero"`
}

// NodeTemplate describes the machines of a NodeSet.
type NodeTemplate struct {
	Metadata NodeTemplateMeta `json:"metadata,omitzero"`
}

// NodeTemplateMeta holds the labels of new Nodes. Those under kubernetes.io/ choose the machine.
type NodeTemplateMeta struct {
	Labels map[string]string `json:"labels,omitempty"`
}

// NodeSetStatus is the farm's account of a NodeSet.
type NodeSetStatus struct {
	// Desired is the size that the farm is heading for.
	Desired int32 `json:"desired"`
	// Ready is the number of its MCNs that can take pods.
	Ready int32 `json:"ready"`
	// Message says what holds the set back.
	Message string `json:"message,omitempty"`
}
