package scaling

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/controllers/events"
	"github.com/micro-cloud-node/mcn/mcn/scheduler"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// awaitedNodes names, for each waiting pod that has victims, the MCN on which they are stopping.
func awaitedNodes(snapshot *scheduler.Snapshot) map[*scheduler.Pod]string {
	awaited := map[*scheduler.Pod]string{}
	for _, pod := range snapshot.Waiting {
		if node := snapshot.AwaitsVictims(pod); node != nil {
			awaited[pod] = node.Name
		}
	}
	return awaited
}

// reportWaiting tells each waiting pod why it has no MCN, and what the farm is doing about it.
func (dm *demand) reportWaiting(refusals []string, awaited map[*scheduler.Pod]string, podWriter func() *scheduler.PodWriter) {
	for i, waiting := range dm.snapshot.Waiting {
		outlook := dm.outlook[waiting]
		if node := awaited[waiting]; node != "" {
			outlook = "Pods of lower priority are stopping on " + node + " to make room."
		}
		if blocked := lookup.PodCondition(waiting.Pod, scheduler.ConditionPreemptionBlocked).Message; blocked != "" {
			outlook = strings.TrimSpace(outlook + " " + blocked)
		}
		condition := corev1.PodCondition{
			Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
			Message: strings.TrimSpace(refusals[i] + " " + outlook),
		}
		gated := len(waiting.Spec.SchedulingGates) > 0
		if gated {
			condition.Reason = corev1.PodReasonSchedulingGated
		}
		said := lookup.PodCondition(waiting.Pod, corev1.PodScheduled)
		if refusals[i] == "" || said.Message == condition.Message {
			continue
		}
		// Another scheduler writes this condition too, and knows better why it has not bound the pod.
		if scheduler.LeftToOther(waiting.Pod) && said.Reason == corev1.PodReasonUnschedulable {
			continue
		}
		tellWaiting(dm.d, podWriter(), waiting.Pod, condition)
	}
}

// tellWaiting gives a waiting pod its PodScheduled condition, unless the commit is full.
func tellWaiting(d *state.Draft, writer *scheduler.PodWriter, waiting *corev1.Pod, condition corev1.PodCondition) {
	pod := writer.Edit(waiting)
	if pod == nil {
		return
	}
	scheduler.SetScheduled(d, pod, condition)
	d.Put(pod, condition.Message)
	if condition.Reason == corev1.PodReasonUnschedulable {
		events.Warning(d, pod, "FailedScheduling", condition.Message)
	}
}

// reportSets brings each NodeSet's status up to date.
func (up *scaleUp) reportSets() {
	for _, s := range up.fleet.sets {
		s.status.Desired, s.status.Ready = min(max(s.size.staying, s.min), s.max), s.ready
		s.status.Adopted, s.status.WouldLaunch = s.adopted, s.wouldLaunch
		switch {
		case s.wouldLaunch > 0:
			s.status.Message = up.wouldLaunchMessage(s)
		case s.size.staying < s.min:
			s.status.Message = up.whyCannotLaunch(s)
		case s.adopted > s.max:
			s.status.Message = fmt.Sprintf("it has adopted %s, and the farm never terminates those",
				scheduler.Count(s.adopted, "machine"))
		case s.size.staying > s.max:
			s.status.Message = cmp.Or(up.fleet.halted(), s.stuck)
		case s.status.Backoff != nil:
			s.status.Message = "the last launch failed because " + s.status.Backoff.Reason
		default:
			s.status.Message = cmp.Or(up.fleet.whyUnknown(s), s.missingGPUs, s.shortageMessage())
		}
		// spec.count applies once. It is marked as applied only when the set could act on it, so that it is not
		// lost.
		if up.fleet.halted() == "" && up.fleet.whyUnknown(s) == "" &&
			s.successor == "" && (s.Spec.Launches() || s.size.staying >= s.min) {
			s.status.AppliedCount = s.Spec.Count
		}
	}
}
