package scaling

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/scheduler"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// rollout is a Deployment that has more pods than it will end with.
type rollout struct {
	newest *appsv1.ReplicaSet
	// surge is the number of pods above the Deployment's replicas.
	surge int32
	// placed are the new pods that have an MCN in the snapshot.
	placed []*scheduler.Pod
}

func revision(rs *appsv1.ReplicaSet) int {
	n, _ := strconv.Atoi(rs.Annotations[annotationRevision]) // one without a revision is the oldest
	return n
}

func replicas(count *int32) int32 {
	if count == nil {
		return 1
	}
	return *count
}

// rolloutOf returns nil for a Deployment that has no more pods than it will end with.
func rolloutOf(r state.Reader, deployment *appsv1.Deployment) *rollout {
	var newest *appsv1.ReplicaSet
	surge := -replicas(deployment.Spec.Replicas)
	for entry := range r.Owned(r.Schema().TypeOf(newest), deployment.Namespace, deployment.UID) {
		rs := entry.Object().(*appsv1.ReplicaSet)
		if replicas(rs.Spec.Replicas) == 0 {
			continue
		}
		surge += replicas(rs.Spec.Replicas)
		if newest == nil || revision(rs) > revision(newest) {
			newest = rs
		}
	}
	if surge <= 0 {
		return nil
	}
	return &rollout{newest: newest, surge: surge}
}

func (dm *demand) loadRollouts() {
	byNewest := map[types.UID]*rollout{}
	for entry := range dm.d.Entries(dm.d.Schema().TypeOf(&appsv1.Deployment{}), "") {
		// A workload falls asleep only once its rollout is complete.
		if entry.Dormant() {
			continue
		}
		if r := rolloutOf(dm.d, entry.Object().(*appsv1.Deployment)); r != nil {
			dm.rollouts = append(dm.rollouts, r)
			byNewest[r.newest.UID] = r
		}
	}
	if len(dm.rollouts) == 0 {
		return
	}
	for _, node := range dm.snapshot.Nodes {
		for _, pod := range node.Pods {
			if r := byNewest[pod.Workload()]; r != nil && !node.Leaving && pod.DeletionTimestamp == nil {
				r.placed = append(r.placed, pod)
			}
		}
	}
}

// deferSurge keeps a rollout's extra pods from launching machines. While one of its new pods is starting, an old
// one will soon stop and make room for the next. If none is starting, the rollout is stuck, so one pod stays in
// the demand and gets a machine.
func (dm *demand) deferSurge() {
	for _, r := range dm.rollouts {
		var own []*scheduler.Pod
		for _, pod := range dm.unplaced {
			if pod.Workload() == r.newest.UID {
				own = append(own, pod)
			}
		}
		keep := max(len(own)-int(r.surge), 0)
		if len(r.placed) <= int(r.newest.Status.AvailableReplicas) {
			keep = min(max(keep, 1), len(own))
		}
		for _, pod := range own[keep:] {
			dm.outlook[pod] = outlookRollout
			r.surge--
		}
		dm.unplaced = slices.DeleteFunc(dm.unplaced, func(pod *scheduler.Pod) bool { return dm.outlook[pod] == outlookRollout })
	}
}

// surgeByNode returns the units on each MCN that rollouts will give back.
func (dm *demand) surgeByNode() map[*scheduler.Node]int64 {
	units := map[*scheduler.Node]int64{}
	for _, r := range dm.rollouts {
		// Which old pods will go is not known, so the youngest new ones stand for them.
		slices.SortStableFunc(r.placed, func(a, b *scheduler.Pod) int {
			return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
		})
		for _, pod := range r.placed[:min(len(r.placed), int(r.surge))] {
			units[pod.Node] += pod.Weight
		}
	}
	return units
}
