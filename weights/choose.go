package weights

import corev1 "k8s.io/api/core/v1"

// rank orders the MCNs that have room for a pod. The first field that differs decides, and lower is better.
type rank struct {
	overThreshold bool
	// shunned counts untolerated PreferNoSchedule taints.
	shunned int64
	// dislike is the negated sum of the pod's preferred affinities.
	dislike  int64
	crowding int64
	replicas int64
	// slack is lower on a fuller MCN, but above the threshold on an emptier one.
	slack float64
}

func (r *rank) before(o *rank) bool {
	switch {
	case r.overThreshold != o.overThreshold:
		return o.overThreshold
	case r.shunned != o.shunned:
		return r.shunned < o.shunned
	case r.dislike != o.dislike:
		return r.dislike < o.dislike
	case r.crowding != o.crowding:
		return r.crowding < o.crowding
	case r.replicas != o.replicas:
		return r.replicas < o.replicas
	}
	return r.slack < o.slack
}

// Choose returns the best MCN for a pod, or nil when none takes it. After the pod's own
// preferences, that is the one with the fewest of its workload's replicas, and then the fullest.
func (b *Board) Choose(p *Pod) *Node {
	if p.Pinned != "" {
		if n := b.byName[p.Pinned]; n != nil && b.Fits(p, n) {
			return n
		}
		return nil
	}
	s := b.surroundings(p)
	replicas := b.replicasByNode(p)
	preferred := p.parsed().preferred
	var best *Node
	var bestRank rank
	var gauge Gauge
	var weight int64
	for i, n := range b.Nodes {
		if n.Gauge != gauge {
			gauge, weight = n.Gauge, n.Weigh(p.Demand)
		}
		if !n.hasUnits(p, weight) {
			continue
		}
		r := rank{replicas: replicas[i], slack: -float64(n.Used) / float64(n.Capacity), dislike: -s.preference(n), crowding: s.crowding(n)}
		if n.Used+weight > n.Threshold {
			r.overThreshold, r.slack = true, -r.slack
		}
		if n.tainted {
			r.shunned = p.shunned(n)
		}
		if preferred != nil {
			r.dislike -= preferred.Score(n.Node)
		}
		// The filters cost more than the rank, so only an MCN that would win goes through them.
		if (best == nil || r.before(&bestRank)) && p.refusal(n, &s).cause == causeNone {
			best, bestRank = n, r
		}
	}
	return best
}

// replicasByNode counts the pod's fellow replicas, in the order of b.Nodes. The result lasts until the next call.
func (b *Board) replicasByNode(p *Pod) []int64 {
	b.scratch = append(b.scratch[:0], make([]int64, len(b.Nodes))...)
	for n, h := range b.counts().replicas[p.Workload()] {
		b.scratch[n.index] = h.active
	}
	return b.scratch
}

func (p *Pod) shunned(n *Node) (taints int64) {
	for i := range n.Spec.Taints {
		if Untolerated(p.Spec.Tolerations, n.Spec.Taints[i:i+1], corev1.TaintEffectPreferNoSchedule) != nil {
			taints++
		}
	}
	return taints
}

// Place adds each pod, in order, to the best MCN that takes it, and returns those that none takes.
func (b *Board) Place(pods []*Pod) (left []*Pod) {
	for {
		var refused *Pod
		retry := false
		left = nil
		for _, p := range pods {
			if refused == nil || !Alike(p, refused) {
				if n := b.Choose(p); n != nil {
					b.Add(p, n)
					refused, retry = nil, retry || len(left) > 0
					continue
				}
			}
			refused, left = p, append(left, p)
		}
		// A pod that was refused may have been waiting for the company of a later one.
		if !retry {
			return left
		}
		pods = left
	}
}
