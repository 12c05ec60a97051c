package scheduler

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/conditions"
	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// maxPodWrites bounds the pods in one commit. The rest follow in the next.
const maxPodWrites = 1000

// reasonOutOfUnits ends a pod that names a full MCN, as Kubernetes' OutOfcpu does.
const reasonOutOfUnits = "OutOf" + string(api.ResourceUnits)

// reasonPortTaken ends a pod that names an MCN where another pod has its host port.
const reasonPortTaken = "NodePorts"

// PodWriter keeps a draft's pod writes under maxPodWrites and the plan's budget.
// A pod that the draft already holds costs nothing more.
type PodWriter struct {
	d          *state.Draft
	written    map[*corev1.Pod]bool
	turnedAway bool
}

// NewPodWriter starts from the pods that the draft has already written.
func NewPodWriter(d *state.Draft) *PodWriter {
	w := &PodWriter{d: d, written: map[*corev1.Pod]bool{}}
	for _, pod := range state.Written[*corev1.Pod](d) {
		w.written[pod] = true
	}
	return w
}

// Edit returns a copy of the pod's latest form to change and Put, or nil when the commit is full or the pod is gone.
func (w *PodWriter) Edit(pod *corev1.Pod) *corev1.Pod {
	latest := state.Get[*corev1.Pod](w.d, pod.Namespace, pod.Name)
	if latest == nil || (!w.written[pod] && (len(w.written) >= maxPodWrites || w.d.Full())) {
		w.turnedAway = true
		return nil
	}
	w.written[pod] = true
	return state.Edit(latest)
}

// TurnedAway reports whether Edit has returned nil, so that some write may be left for the next plan.
func (w *PodWriter) TurnedAway() bool { return w.turnedAway }

// Planner binds waiting pods to MCNs. It runs last, so that a pod is placed in the commit that creates it.
func Planner() state.Planner {
	return state.Planner{Name: "placement", Plan: new(placer).plan, Last: true}
}

// placer gives an MCN to each waiting pod that fits one.
type placer struct {
	SnapshotCache
	// backlog is set if the last whole run placed no pod.
	backlog *Backlog
}

func (k *placer) plan(d *state.Draft) {
	onlyJoinBacklog := func(changes []state.Change) bool {
		return !slices.ContainsFunc(changes, func(change state.Change) bool { return k.backlog.Twin(d, change) == nil })
	}
	if k.backlog != nil && d.Shortcut(onlyJoinBacklog) {
		return
	}
	k.backlog = nil
	w, snapshot := NewPodWriter(d), k.Snapshot(d)
	pods := slices.DeleteFunc(snapshot.Waiting, func(p *Pod) bool { return Held(p.Pod) != "" })
	left := snapshot.Place(pods)
	writePlacements(d, w, snapshot, pods)
	if len(left) == len(pods) && !w.TurnedAway() {
		k.backlog = snapshot.Backlog(d, left)
	}
}

// writePlacements binds, fails or nominates each pod, by where it stands in the snapshot.
func writePlacements(d *state.Draft, w *PodWriter, snapshot *Snapshot, pods []*Pod) {
	for _, p := range pods {
		rejection := snapshot.rejection(p)
		if p.Node == nil && rejection == "" {
			// The nomination of a pod that awaits its victims is the preemption planner's to change.
			if snapshot.AwaitsVictims(p) == nil {
				Nominate(w, p, snapshot.RequiredNode(p))
			}
			continue
		}
		pod := w.Edit(p.Pod)
		switch {
		case pod == nil:
			// The commit is full. Later pods wait too, as their places may depend on this one's.
			return
		case rejection != "":
			pod.Status.Phase, pod.Status.Reason, pod.Status.Message = corev1.PodFailed, rejection, snapshot.Explain(p)
			d.Put(pod, pod.Status.Message)
			events.Warning(d, pod, rejection, pod.Status.Message)
		default:
			Bind(d, pod, p)
			snapshot.Reserve(d, p)
			warnIfApart(d, snapshot, p)
		}
	}
}

// rejection is the reason for which a pod that does not fit the MCN that it names fails, as in Kubernetes. It is empty
// for a pod that waits. Most that have a controller do, or it would make failed pods without end. A StatefulSet keeps
// no failed pod, and paces itself.
func (snap *Snapshot) rejection(p *Pod) string {
	named := snap.Node(p.Pinned)
	if p.Node != nil || named == nil {
		return ""
	}
	if p.Controller == nil && !named.HasUnits(p) {
		return reasonOutOfUnits
	}
	holder, _ := p.portHolder(named)
	if holder != nil && holder.DeletionTimestamp == nil && (p.Controller == nil || p.Controller.Kind == "StatefulSet") {
		return reasonPortTaken
	}
	return ""
}

// Bind writes to the draft that a pod goes to the MCN that it has in the snapshot.
func Bind(d *state.Draft, pod *corev1.Pod, placed *Pod) {
	pod.Spec.NodeName, pod.Status.NominatedNodeName = placed.Node.Name, ""
	pod.Status.Conditions = conditions.Remove(pod.Status.Conditions, ConditionPreemptionBlocked)
	SetScheduled(d, pod, corev1.PodCondition{Status: corev1.ConditionTrue})
	message := fmt.Sprintf("Assigned %s to %s, where it takes %s",
		state.KeyOf(pod), pod.Spec.NodeName, Count(placed.Weight, "unit"))
	d.Put(pod, message)
	events.Normal(d, pod, "Scheduled", message)
}

// SetScheduled sets a pod's PodScheduled condition.
func SetScheduled(d *state.Draft, pod *corev1.Pod, condition corev1.PodCondition) {
	condition.Type = corev1.PodScheduled
	pod.Status.Conditions = conditions.Set(pod.Status.Conditions, condition, d.Timestamp())
}

// ExplainWaiting says, for each of snapshot.Waiting, why no MCN takes it. The text is empty for a pod that fits
// one.
func ExplainWaiting(snapshot *Snapshot) []string {
	refusals := make([]string, len(snapshot.Waiting))
	GroupVariants(snapshot.Waiting)
	var last *Pod
	var refusal string
	for i, pod := range snapshot.Waiting {
		refusals[i] = snapshot.Held(pod)
		if refusals[i] != "" {
			continue
		}
		if last == nil || !Alike(pod, last) {
			last, refusal = pod, snapshot.Explain(pod)
		}
		refusals[i] = refusal
	}
	return refusals
}

// Nominate sets the nominatedNodeName of a waiting pod, which asks the scaler to make room there. A nil MCN clears
// it.
func Nominate(w *PodWriter, waiting *Pod, home *Node) {
	name := ""
	if home != nil {
		name = home.Name
	}
	if waiting.Status.NominatedNodeName == name {
		return
	}
	if pod := w.Edit(waiting.Pod); pod != nil {
		pod.Status.NominatedNodeName = name
		w.d.Put(pod, "the MCN that it waits for has changed")
	}
}

// warnIfApart records a warning Event if a sticky pod was placed away from variants that are not moving.
func warnIfApart(d *state.Draft, snapshot *Snapshot, placed *Pod) {
	if !placed.Sticky() {
		return
	}
	for _, node := range snapshot.VariantNodes(placed) {
		stays := func(v *Pod) bool { return v.Sticky() && v.DeletionTimestamp == nil }
		if node != placed.Node && !node.Leaving && slices.ContainsFunc(placed.VariantsOn(node), stays) {
			events.Warning(d, placed.Pod, "PlacedApart",
				fmt.Sprintf("The pod is on %s, apart from its variants on %s.", placed.Node.Name, node.Name))
			return
		}
	}
}
