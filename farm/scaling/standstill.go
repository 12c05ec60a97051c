package scaling

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/controllers/control"
	"github.com/micro-cloud-node/mcn/mcn/scheduler"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// scaler is the scaling planner. A farm is at a standstill when pods wait and it can do nothing for any of them.
// A new pod with the same needs as one of those then only has to be told the same, which takes no pass.
type scaler struct {
	// backlog is set if the last pass found a standstill.
	backlog *scheduler.Backlog
}

func (sc *scaler) plan(d *state.Draft) {
	extend := func(changes []state.Change) bool { return extendBacklog(d, sc.backlog, changes) }
	if sc.backlog != nil && d.Shortcut(extend) {
		return
	}
	sc.backlog = planScaling(d)
}

// atStandstill reports, at the end of a pass, whether one more pod like an unplaced one would have changed no decision.
func (s *steps) atStandstill() bool {
	if len(s.demand.unplaced) == 0 || !s.demand.noneHelped || len(s.roomMaker.requests) > 0 {
		return false
	}
	// How many pods wait, and not only of which sorts, decides whether a launch replaces a lost MCN, and how many
	// machines a set would launch.
	if len(s.scaleUp.replacementLimit.recentlyLost()) > 0 ||
		slices.ContainsFunc(s.fleet.sets, func(set *set) bool { return set.wouldLaunch > 0 }) {
		return false
	}
	placed := func(pod *scheduler.Pod) bool { return pod.Node != nil }
	return !slices.ContainsFunc(s.demand.snapshot.Waiting, placed) && !s.podWriter().TurnedAway()
}

// extendBacklog tells pods that join the backlog why they wait. It declines if the changes may bear on anything else.
func extendBacklog(d *state.Draft, backlog *scheduler.Backlog, changes []state.Change) bool {
	type joiner struct{ pod, twin *corev1.Pod }
	var joiners []joiner
	workloads := unstartedWorkloads{d: d, known: map[types.UID]bool{}}
	for _, change := range changes {
		twin := backlog.Twin(d, change)
		if twin == nil {
			if !workloads.cover(change) {
				return false
			}
			continue
		}
		pod := change.New.Object().(*corev1.Pod)
		if !workloads.hasPod(pod) {
			return false
		}
		joiners = append(joiners, joiner{pod, twin})
	}
	writer := scheduler.NewPodWriter(d)
	for _, j := range joiners {
		message := lookup.PodCondition(j.twin, corev1.PodScheduled).Message
		if lookup.PodCondition(j.pod, corev1.PodScheduled).Message != message {
			tellWaiting(d, writer, j.pod, corev1.PodCondition{
				Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: message,
			})
		}
	}
	if writer.TurnedAway() {
		d.Unfinished()
	}
	return true
}

// unstartedWorkloads are those whose pods all wait independently, and that are in no rollout and name no claim.
// A pass has no use for such a workload, as nothing of it can be moved, or hold up a move.
type unstartedWorkloads struct {
	d     *state.Draft
	known map[types.UID]bool
}

// cover reports whether a change is to the ReplicaSet or Deployment of such a workload.
func (u *unstartedWorkloads) cover(change state.Change) bool {
	if change.New == nil {
		return false
	}
	switch change.Meta().(type) {
	case *appsv1.ReplicaSet:
		was, is := state.Sides[*appsv1.ReplicaSet](change)
		if was != nil && (!sameOwners(was, is) || lookup.UsesClaims(&was.Spec.Template.Spec)) {
			return false
		}
		return u.hasReplicaSet(is)
	case *appsv1.Deployment:
		was, is := state.Sides[*appsv1.Deployment](change)
		if was != nil && (!sameOwners(was, is) || lookup.UsesClaims(&was.Spec.Template.Spec)) {
			return false
		}
		return u.hasDeployment(is)
	}
	return false
}

// sameOwners reports whether two versions are of one object, under one controller.
func sameOwners(was, is metav1.Object) bool {
	return was.GetUID() == is.GetUID() && controllerUID(was) == controllerUID(is)
}

func controllerUID(obj metav1.Object) types.UID {
	if ref := metav1.GetControllerOfNoCopy(obj); ref != nil {
		return ref.UID
	}
	return ""
}

func (u *unstartedWorkloads) hasPod(pod *corev1.Pod) bool {
	if rs := control.ControllerOf[*appsv1.ReplicaSet](u.d, pod); rs != nil {
		return u.hasReplicaSet(rs)
	}
	controller := controllerUID(pod)
	return controller == "" || u.allWait(pod.Namespace, controller)
}

func (u *unstartedWorkloads) hasReplicaSet(rs *appsv1.ReplicaSet) bool {
	if deployment := control.ControllerOf[*appsv1.Deployment](u.d, rs); deployment != nil {
		return u.hasDeployment(deployment)
	}
	return !lookup.UsesClaims(&rs.Spec.Template.Spec) && u.allWait(rs.Namespace, rs.UID)
}

func (u *unstartedWorkloads) hasDeployment(deployment *appsv1.Deployment) bool {
	var wanted int32
	for entry := range u.d.Owned(u.d.Schema().TypeOf(&appsv1.ReplicaSet{}), deployment.Namespace, deployment.UID) {
		rs := entry.Object().(*appsv1.ReplicaSet)
		if lookup.UsesClaims(&rs.Spec.Template.Spec) || !u.allWait(rs.Namespace, rs.UID) {
			return false
		}
		wanted += replicas(rs.Spec.Replicas)
	}
	return wanted <= replicas(deployment.Spec.Replicas) && !lookup.UsesClaims(&deployment.Spec.Template.Spec)
}

// allWait reports whether each unfinished pod of a controller waits independently.
func (u *unstartedWorkloads) allWait(namespace string, controller types.UID) bool {
	if u.known[controller] {
		return true
	}
	for entry := range u.d.Owned(u.d.Schema().TypeOf(&corev1.Pod{}), namespace, controller) {
		pod := entry.Object().(*corev1.Pod)
		if !lookup.PodFinished(pod) && !scheduler.NewPod(pod).Independent() {
			return false
		}
	}
	u.known[controller] = true
	return true
}
