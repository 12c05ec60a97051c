// Package sleep puts idle workloads to sleep, and wakes them for the requests that the proxy and the ingress hold.
//
// Nothing is measured or written while a workload is busy. The leader's Keeper asks the pods' MCNs only when the workload
// could have been idle for long enough. If it has, the Keeper takes the pods out of their Services, waits until every MCN
// holds new requests, and asks again. Only if no request got in meanwhile does it record the workload as asleep.
// The workload's controller then stops the pods. Any MCN's Waker undoes either step.
package sleep

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api/conditions"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/controllers/control"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store"
)

// workload is a Deployment or a StatefulSet.
type workload struct {
	state.Object
	replicas int32
	template *corev1.PodTemplateSpec
	// settled is true when its rollout is complete and every pod is available.
	settled bool
}

func asWorkload(obj state.Object) workload {
	if set, is := obj.(*appsv1.StatefulSet); is {
		s, n := &set.Status, *set.Spec.Replicas
		return workload{obj, n, &set.Spec.Template,
			s.ObservedGeneration == set.Generation && s.Replicas == n && s.AvailableReplicas == n &&
				s.CurrentRevision == s.UpdateRevision}
	}
	deployment := obj.(*appsv1.Deployment)
	s, n := &deployment.Status, *deployment.Spec.Replicas
	return workload{obj, n, &deployment.Spec.Template,
		s.ObservedGeneration == deployment.Generation && s.Replicas == n && s.AvailableReplicas == n &&
			s.UpdatedReplicas == n && !deployment.Spec.Paused}
}

// after is zero for a workload that never sleeps.
func (w workload) after() time.Duration {
	if w.replicas == 0 || w.template.Spec.HostNetwork || w.GetDeletionTimestamp() != nil {
		return 0
	}
	after, _ := sleeping.After(w) // a wrong value is refused when it is applied
	return after
}

func (w workload) asleep() bool { return sleeping.Asleep(w.Object) }

// reread returns the workload as another state has it.
func (w workload) reread(r state.Reader) (now workload, exists bool) {
	entry := r.Entry(r.Schema().TypeOf(w.Object), w.GetNamespace(), w.GetName())
	if entry == nil || entry.Object().GetUID() != w.GetUID() {
		return workload{}, false
	}
	return asWorkload(entry.Object()), true
}

// pods are those that are neither finished nor being deleted.
func (w workload) pods(r state.Reader) []*corev1.Pod {
	index := control.NewIndex[*corev1.Pod](r)
	pods := index.Of(w)
	for _, set := range control.NewIndex[*appsv1.ReplicaSet](r).Of(w) {
		pods = append(pods, index.Of(set)...)
	}
	return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !lookup.PodActive(pod) })
}

// selectedBy reports whether a Service leads to the workload's pods, or to one of a StatefulSet's by its name or index.
func (w workload) selectedBy(service *corev1.Service) bool {
	_, numbered := w.Object.(*appsv1.StatefulSet)
	for key, value := range service.Spec.Selector {
		own, has := w.template.Labels[key]
		switch {
		case has && own == value:
		case numbered && key == appsv1.PodIndexLabel:
		case numbered && key == appsv1.StatefulSetPodNameLabel && w.namesPod(value):
		default:
			return false
		}
	}
	return len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName
}

func (w workload) namesPod(name string) bool {
	ordinal, prefixed := strings.CutPrefix(name, w.GetName()+"-")
	_, err := strconv.ParseUint(ordinal, 10, 31)
	return prefixed && err == nil
}

// podFor stands for the pod that a Service will lead to once the workload is awake.
func (w workload) podFor(service *corev1.Service) *corev1.Pod {
	labels := maps.Clone(service.Spec.Selector)
	maps.Copy(labels, w.template.Labels)
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.GetNamespace(), Labels: labels}, Spec: w.template.Spec}
}

// services lists those that select the workload.
func (w workload) services(r state.Reader) []*corev1.Service {
	all := state.List[*corev1.Service](r, w.GetNamespace())
	return slices.DeleteFunc(all, func(service *corev1.Service) bool { return !w.selectedBy(service) })
}

// behind lists the workloads that a Service selects and that may sleep.
func behind(r state.Reader, service *corev1.Service) (found []workload) {
	entries := sleeping.DeploymentsFor(r, service)
	entries = slices.AppendSeq(entries, r.Entries(r.Schema().TypeOf(&appsv1.StatefulSet{}), service.Namespace))
	for _, entry := range entries {
		if w := asWorkload(entry.Object()); w.selectedBy(service) && w.after() > 0 {
			found = append(found, w)
		}
	}
	return found
}

// putAsleep writes whether the workload sleeps.
func (w workload) putAsleep(d *state.Draft, asleep bool, reason string) {
	message := "It was idle for " + w.GetAnnotations()[sleeping.AnnotationAfter] + ". Its pods start at the next request."
	obj := state.Edit(w.Object)
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		obj.Status.Conditions = switched(d, obj.Status.Conditions, asleep, appsv1.DeploymentCondition{
			Type: sleeping.ConditionAsleep, Status: corev1.ConditionTrue, Reason: sleeping.ReasonIdle, Message: message,
			LastUpdateTime: d.Timestamp(),
		})
	case *appsv1.StatefulSet:
		obj.Status.Conditions = switched(d, obj.Status.Conditions, asleep, appsv1.StatefulSetCondition{
			Type: sleeping.ConditionAsleep, Status: corev1.ConditionTrue, Reason: sleeping.ReasonIdle, Message: message,
		})
	}
	d.Put(obj, reason)
}

func switched[C conditions.Condition](d *state.Draft, list []C, on bool, asleep C) []C {
	if on {
		return conditions.Set(list, asleep, d.Timestamp())
	}
	return conditions.Remove(list, sleeping.ConditionAsleep)
}

// withdraw takes pods out of their Services.
func withdraw(d *state.Draft, pods []*corev1.Pod) {
	for _, pod := range pods {
		pod = state.Edit(pod)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, sleeping.AnnotationWithdrawn, "true")
		d.Put(pod, "its workload is idle")
	}
}

// restore undoes withdraw.
func restore(d *state.Draft, pods []*corev1.Pod) {
	for _, pod := range pods {
		if sleeping.Withdrawn(pod) {
			pod = state.Edit(pod)
			delete(pod.Annotations, sleeping.AnnotationWithdrawn)
			d.Put(pod, "its workload stays awake")
		}
	}
}

// update commits what change writes. It asks the leader for nothing if change finds no work in the local copy.
func update(ctx context.Context, s *store.Store, change func(*state.Draft)) error {
	trial := store.Draft(s.View())
	change(trial)
	if len(trial.Actions()) == 0 {
		return nil
	}
	return s.Update(ctx, func(d *state.Draft) error {
		change(d)
		return nil
	})
}
