package scaling

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/events"
	"github.com/micro-cloud-node/mcn/mcn/lookup"
	"github.com/micro-cloud-node/mcn/weights"
)

// replacementPatience is how long a displaced pod's replacement may be homeless before the move is given up.
const replacementPatience = time.Minute

const (
	outlookClearing  = "Other pods are moving off its MCN to make room."
	outlookNoWayOut  = "No other MCN has room for the pods that would have to make way."
	outlookImmovable = "Too few of the pods on its MCN can move elsewhere to make room."
)

// clearance is the pods that must leave an MCN for a DaemonSet's pod to fit there. They
// move all or none, so each clearance seats a daemon and pods cannot chase each other about.
type clearance struct {
	daemon         *weights.Pod
	node           *weights.Node
	pods, standIns []*weights.Pod
}

// destination is where a workload's pod could go instead. The dearer is greater.
type destination int

const (
	toAnother destination = iota + 1
	toNew
	toNone
)

// mover judges which pods can make way. What it finds of one pod holds for the rest of its workload.
type mover struct {
	*pass
	stranded     map[types.UID]bool
	destinations map[types.UID]destination
}

// planClearances adds to the demand the pods that would make room for waiting
// daemons, and calls off the moves that serve none or cannot be finished.
func (p *pass) planClearances() {
	m := mover{p, map[types.UID]bool{}, map[types.UID]destination{}}
	crowded := p.crowdedOut()
	for _, pod := range p.homeless {
		if len(crowded) > 0 && p.due(pod.CreationTimestamp.Add(replacementPatience)) {
			m.stranded[pod.Workload()] = true
		}
	}
	var standIns []*weights.Pod
	for _, node := range p.board.Nodes {
		switch daemon := crowded[node]; {
		case node.Clearing > 0:
			m.review(node, daemon)
		case daemon != nil && !p.seated(daemon, node):
			standIns = append(standIns, m.plan(node, daemon)...)
		}
	}
	weights.SortPods(standIns)
	p.homeless = append(p.homeless, p.board.Place(standIns)...)
}

// crowdedOut gives each MCN one DaemonSet's pod that waits for it: if there is one, a pod that waiting alone will not seat.
func (p *pass) crowdedOut() map[*weights.Node]*weights.Pod {
	crowded := map[*weights.Node]*weights.Pod{}
	for _, pod := range p.board.Waiting {
		if !pod.Daemon() || weights.Held(pod.Pod) != "" {
			continue
		}
		i := slices.IndexFunc(p.board.Nodes, pod.MayUse)
		if i < 0 {
			continue
		}
		// The lightest is the likeliest to be given room.
		node := p.board.Nodes[i]
		if other := crowded[node]; other == nil || (!p.seated(pod, node) && (p.seated(other, node) || node.Weigh(pod.Demand) < node.Weigh(other.Demand))) {
			crowded[node] = pod
		}
	}
	return crowded
}

// seated reports whether a waiting daemon has its room once what is under way has happened.
func (p *pass) seated(daemon *weights.Pod, node *weights.Node) bool {
	return p.board.Fits(daemon, node) || slices.ContainsFunc(node.Pods, func(pod *weights.Pod) bool {
		return pod.Workload() == daemon.Workload() && !weights.Placed(pod.Pod)
	})
}

// mayMove is true of a pod that its controller replaces before it stops it.
func (m mover) mayMove(pod *weights.Pod) bool {
	alone := []*weights.Pod{pod}
	return pod.Spec.NodeName == pod.Node.Name && pod.DeletionTimestamp == nil && !pod.Daemon() && !lookup.PodStateful(pod.Pod) &&
		!m.stranded[pod.Workload()] && m.anchor(alone) == "" && m.budgetSpent(alone) == ""
}

func (m mover) destination(pod *weights.Pod) destination {
	if _, known := m.destinations[pod.Workload()]; !known {
		switch {
		case m.board.Choose(standIn(pod, "")) != nil:
			m.destinations[pod.Workload()] = toAnother
		case slices.ContainsFunc(m.sets, func(s *set) bool { return m.unknown(s) == "" && m.takes(s, pod) }):
			m.destinations[pod.Workload()] = toNew
		default:
			m.destinations[pod.Workload()] = toNone
		}
	}
	return m.destinations[pod.Workload()]
}

// plan closes an MCN on the board and returns stand-ins for the pods that are to leave it, if that would seat the daemon.
func (m mover) plan(node *weights.Node, daemon *weights.Pod) []*weights.Pod {
	node.Clearing++
	c := &clearance{daemon: daemon, node: node, pods: m.choose(node, daemon)}
	if len(c.pods) == 0 {
		node.Clearing--
		m.outlook[daemon] = outlookImmovable
		return nil
	}
	for _, pod := range c.pods {
		c.standIns = append(c.standIns, standIn(pod, ""))
	}
	m.clearances = append(m.clearances, c)
	return c.standIns
}

// choose lifts every pod that can move, and puts back each that the daemon leaves
// room for: first those that would cost a machine, then by priority, weight and age.
func (m mover) choose(node *weights.Node, daemon *weights.Pod) (chosen []*weights.Pod) {
	lifted := slices.DeleteFunc(slices.Clone(node.Pods), func(pod *weights.Pod) bool { return !m.mayMove(pod) || m.destination(pod) == toNone })
	slices.SortStableFunc(lifted, func(a, b *weights.Pod) int {
		return cmp.Or(
			cmp.Compare(m.destination(b), m.destination(a)),
			cmp.Compare(ptr.Deref(b.Spec.Priority, 0), ptr.Deref(a.Spec.Priority, 0)),
			cmp.Compare(b.Weight, a.Weight),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
		)
	})
	for _, pod := range lifted {
		m.board.Remove(pod)
	}
	enough := m.board.Fits(daemon, node)
	for _, pod := range lifted {
		if m.board.Add(pod, node); enough && !m.board.Fits(daemon, node) {
			m.board.Remove(pod)
			chosen = append(chosen, pod)
		}
	}
	for _, pod := range chosen {
		m.board.Add(pod, node)
	}
	return chosen
}

// review lets an MCN's displaced pods stay when no daemon waits for it, or one of them can no longer move.
func (m mover) review(node *weights.Node, daemon *weights.Pod) {
	stuck := func(pod *weights.Pod) bool { return pod.Displaced && pod.DeletionTimestamp == nil && !m.mayMove(pod) }
	if daemon != nil && !slices.ContainsFunc(node.Pods, stuck) {
		m.outlook[daemon] = outlookClearing
		return
	}
	for _, pod := range node.Pods {
		if !pod.Displaced {
			continue
		}
		if edited := m.podWriter().edit(pod.Pod); edited != nil {
			delete(edited.Annotations, api.AnnotationDisplaced)
			m.d.Put(edited, "it stays where it is")
		}
	}
}

// startClearances displaces an MCN's pods once each has room on an MCN that is ready.
func (p *pass) startClearances() {
	for _, c := range p.clearances {
		if slices.ContainsFunc(c.standIns, func(pod *weights.Pod) bool { return pod.Node == nil }) {
			p.outlook[c.daemon] = outlookNoWayOut
			continue
		}
		p.outlook[c.daemon] = outlookClearing
		if slices.ContainsFunc(c.standIns, func(pod *weights.Pod) bool { return !working(pod.Node) }) {
			continue
		}
		message := "Moving off " + c.node.Name + " to make room for " + owner(c.daemon)
		for _, pod := range c.pods {
			if edited := p.podWriter().edit(pod.Pod); edited != nil {
				metav1.SetMetaDataAnnotation(&edited.ObjectMeta, api.AnnotationDisplaced, owner(c.daemon))
				p.d.Put(edited, message)
				events.Normal(p.d, edited, "Displaced", message)
			}
		}
	}
}
