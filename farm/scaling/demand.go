package scaling

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/kinds/admit"
	"github.com/micro-cloud-node/mcn/mcn/scheduler"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

const (
	// stopTimeout is how long the farm counts on a terminating pod's room, before it launches a machine instead.
	stopTimeout = time.Minute
	// startTimeout is how long it counts on an MCN that is alive but not ready.
	startTimeout = 3 * time.Minute
)

const (
	outlookSoon      = "There will be room once terminating pods are gone and starting MCNs are ready."
	outlookLaunching = "An MCN is being launched for it."
	outlookRollout   = "There will be room as its rollout goes on."
)

// demand works out which pods the farm lacks room for, and what a new machine would do for them.
type demand struct {
	d        *state.Draft
	snapshot *scheduler.Snapshot

	// unplaced are the pods that get no MCN, even once everything under way has finished.
	unplaced []*scheduler.Pod
	// noneHelped is true if what is under way gives room to no pod at all.
	noneHelped bool
	// unreplaced are stand-ins for the pods of draining MCNs whose replacements have not been made yet.
	unreplaced []*scheduler.Pod
	// outlook is the sentence that tells the user what the farm is doing for each waiting pod.
	outlook map[*scheduler.Pod]string
	// daemons has one pod for each DaemonSet. They take part of every new machine.
	daemons  []*scheduler.Pod
	rollouts []*rollout
	// moving has the units that moves will free on each MCN. It is read only for a farm with a headroom.
	moving map[*scheduler.Node]int64
}

// lookAhead moves the snapshot to when all that is under way has finished: terminating pods are gone, starting
// MCNs are ready, drains are over and launched machines have joined. The pods that have no room even then are the
// ones to launch machines for.
func (dm *demand) lookAhead(fleet *fleet) {
	dm.unreplaced = dm.drainDemand()
	pods := slices.Clone(dm.unreplaced)
	for _, node := range dm.snapshot.Nodes {
		dm.dropTerminating(node)
		if !node.Ready && !node.Leaving {
			since := lookup.NodeReadiness(node.Node).LastTransitionTime
			if since.IsZero() {
				since = node.CreationTimestamp
			}
			node.Ready = !dm.d.Due(since.Add(startTimeout))
		}
	}
	if fleet.spec.Headroom > 0 {
		dm.moving = dm.movingByNode()
	}
	dm.loadDaemons()
	for _, node := range dm.snapshot.Nodes {
		dm.addDaemons(node)
	}
	for _, pod := range dm.snapshot.Waiting {
		if !pod.Daemon() && pod.Pinned == "" && dm.snapshot.Held(pod) == "" {
			pods = append(pods, pod)
			dm.outlook[pod] = outlookSoon
		}
	}
	pods = dm.addVolumeMoves(pods)
	scheduler.SortPods(pods)
	dm.unplaced = dm.snapshot.Place(pods)
	for _, m := range fleet.machines {
		if m.status.Phase == api.MachineLaunching && m.set != nil && fleet.whyUnknown(m.set) == "" {
			dm.addLaunched(m.Name, &m.Spec, m.set)
		}
	}
	dm.loadRollouts()
	dm.deferSurge()
	dm.noneHelped = len(dm.unplaced) == len(pods)
}

// dropTerminating frees the room of an MCN's terminating pods, unless they have been stopping for longer than
// stopTimeout.
func (dm *demand) dropTerminating(node *scheduler.Node) {
	for i := len(node.Pods) - 1; i >= 0; i-- {
		pod := node.Pods[i]
		if pod.DeletionTimestamp == nil {
			continue
		}
		asked := pod.DeletionTimestamp.Time
		if grace := pod.DeletionGracePeriodSeconds; grace != nil {
			asked = asked.Add(-time.Duration(*grace) * time.Second)
		}
		if !dm.d.Due(asked.Add(stopTimeout)) {
			dm.snapshot.Remove(pod)
		}
	}
}

// drainDemand returns a stand-in for each pod of a draining MCN whose replacement has not been made yet.
func (dm *demand) drainDemand() (standIns []*scheduler.Pod) {
	var leaving []*scheduler.Pod
	for _, node := range dm.snapshot.Nodes {
		if node.Leaving && !lookup.NodeLost(node.Node) {
			leaving = append(leaving, node.Pods...)
		}
	}
	if len(leaving) == 0 {
		return nil
	}
	elsewhere := map[types.UID]int32{}
	for _, pod := range dm.snapshot.Waiting {
		elsewhere[pod.Workload()]++
	}
	for _, node := range dm.snapshot.Nodes {
		for _, pod := range node.Pods {
			if !node.Leaving && pod.DeletionTimestamp == nil {
				elsewhere[pod.Workload()]++
			}
		}
	}
	for _, pod := range leaving {
		replicas, movable := lookup.Movability(dm.d, pod.Pod)
		// A workload that a quota holds below its replicas may have made this pod's replacement all the same.
		replaced := pod.Annotations[admit.AnnotationReplacedBy] != ""
		lacking := elsewhere[pod.Workload()] < replicas
		if lookup.PodOperated(pod.Pod) {
			// An operator replaces a pod only once that has been evicted.
			lacking = pod.DeletionTimestamp == nil
		}
		if movable && !replaced && lacking && !hasLocalVolumes(dm.d, pod) {
			elsewhere[pod.Workload()]++
			standIns = append(standIns, standInWithVolumes(pod, api.OverflowDrain))
		}
	}
	return standIns
}

// standInsFor returns the pods that other MCNs must take, under their thresholds, for an MCN to be emptied.
// Each group of local volumes, with the pods that use it, is one of them.
func standInsFor(r state.Reader, snapshot *scheduler.Snapshot, node *scheduler.Node) (pods []*scheduler.Pod) {
	for _, pod := range node.Pods {
		if !pod.Daemon() && pod.DeletionTimestamp == nil && !hasLocalVolumes(r, pod) {
			pods = append(pods, standInWithVolumes(pod, ""))
		}
	}
	for _, group := range snapshot.VolumeGroups(node) {
		pods = append(pods, snapshot.GroupPod(group).StandIn(""))
	}
	return pods
}

// withoutNode returns those of the pods that have no MCN in the snapshot.
func withoutNode(pods []*scheduler.Pod) []*scheduler.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *scheduler.Pod) bool { return pod.Node != nil })
}
