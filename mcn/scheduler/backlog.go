package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Backlog remembers the pods that every MCN refused. For as long as the MCNs and their pods stay as they are, one more
// pod with the same needs is refused for the same reasons, and a planner need not go through the others to find that out.
type Backlog struct {
	// refused are independent pods. Of a run of twins it has only the first.
	refused []*Pod
	// repelled are the pods that placed pods keep away by anti-affinity. Only through these do labels matter.
	repelled []group
}

// Backlog takes the pods that Place left, when it placed none. It returns nil if they say nothing of any other pod.
func (snap *Snapshot) Backlog(r state.Reader, left []*Pod) *Backlog {
	if len(left) == 0 || len(snap.reservations) > 0 {
		return nil
	}
	b := &Backlog{}
	for _, held := range snap.counts().holders {
		if held.required && held.weight < 0 {
			b.repelled = append(b.repelled, held.group)
		}
	}
	for _, p := range left {
		repeats := len(b.refused) > 0 && b.twins(r, p, b.refused[len(b.refused)-1])
		if !repeats && p.Independent() {
			b.refused = append(b.refused, p)
		}
	}
	return b
}

// Independent reports whether a pod waits for any MCN that meets its own needs. It is tied to no MCN, volume or other
// pod, and has no claim to more room than any pod has.
func (p *Pod) Independent() bool {
	return Waits(p.Pod) && Held(p.Pod) == "" && p.Pinned == "" && !p.Daemon() && p.Overflow == "" && !p.Displaced &&
		p.Status.NominatedNodeName == "" && !p.parsed().usesClaims && !p.DependsOnPods() &&
		lookup.PodCondition(p.Pod, ConditionPreemptionBlocked).Message == ""
}

// Twin returns the refused pod whose fate a changed pod shares, or nil. There is none if the change is anything but
// the arrival of an independent pod, or an update that leaves its needs and its controller as they were.
func (b *Backlog) Twin(r state.Reader, change state.Change) *corev1.Pod {
	if _, isPod := change.Meta().(*corev1.Pod); !isPod || change.New == nil {
		return nil
	}
	was, is := state.Sides[*corev1.Pod](change)
	p := NewPod(is)
	if !p.Independent() {
		return nil
	}
	if was != nil {
		before := NewPod(was)
		if !before.Independent() || before.Workload() != p.Workload() || !b.twins(r, before, p) {
			return nil
		}
	}
	for _, refused := range slices.Backward(b.refused) {
		if b.twins(r, p, refused) {
			return refused.Pod
		}
	}
	return nil
}

// twins reports whether each MCN gives two independent pods the same answer.
func (b *Backlog) twins(r state.Reader, one, other *Pod) bool {
	tellsApart := func(g group) bool { return g.has(r, one.Pod) != g.has(r, other.Pod) }
	return sameNeeds(one, other) && !slices.ContainsFunc(b.repelled, tellsApart)
}
