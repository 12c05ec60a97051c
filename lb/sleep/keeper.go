package sleep

import (
	"context"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/conditions"
	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/controllers/control"
	"github.com/micro-cloud-node/mcn/mcn/state"
	"github.com/micro-cloud-node/mcn/mcn/state/store"
)

// keeper is the leader's part, for one term.
type keeper struct {
	store    *store.Store
	surveyor *Surveyor
	cursor   state.Cursor
	// annotated counts the workloads that may sleep, and waiting has those of them that are awake and settled.
	annotated int
	waiting   map[types.UID]*candidate
}

// candidate is a workload that may fall asleep.
type candidate struct {
	workload
	// due is the soonest that it can have been idle for long enough.
	due time.Time
}

// Keep puts idle workloads to sleep, and marks the Services that wake them. It runs on the leader.
func Keep(ctx context.Context, s *store.Store, surveyor *Surveyor) error {
	changed, cancel := s.Subscribe(&appsv1.Deployment{}, &appsv1.StatefulSet{}, &corev1.Service{}, &api.Farm{})
	defer cancel()
	k := &keeper{store: s, surveyor: surveyor, waiting: map[types.UID]*candidate{}}
	if err := update(ctx, s, restoreLeftovers); err != nil {
		return err
	}
	for {
		// A member that runs 0.1.0 would refuse a sleeper's connections.
		if lookup.Protocol(s.View()) > api.ProtocolFirst {
			if err := k.step(ctx); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-k.nextDue():
		case <-ctx.Done():
			return nil
		}
	}
}

// restoreLeftovers puts back the pods that an earlier leader withdrew, and did not get to put to sleep.
func restoreLeftovers(d *state.Draft) {
	for _, pod := range state.List[*corev1.Pod](d, "") {
		if !sleeping.Withdrawn(pod) || !lookup.PodActive(pod) {
			continue
		}
		set := control.ControllerOf[*appsv1.StatefulSet](d, pod)
		if set == nil || !sleeping.Asleep(set) {
			restore(d, []*corev1.Pod{pod})
		}
	}
}

func (k *keeper) nextDue() <-chan time.Time {
	if len(k.waiting) == 0 {
		return nil
	}
	soonest := sleeping.MaxAfter
	for _, c := range k.waiting {
		soonest = min(soonest, time.Until(c.due))
	}
	return time.After(soonest)
}

func (k *keeper) step(ctx context.Context) error {
	if err := k.follow(ctx); err != nil {
		return err
	}
	var due []*candidate
	// Their pods are withdrawn in one transaction.
	pods := 0
	for _, c := range k.waiting {
		if pods < batch && !c.due.After(time.Now()) {
			due = append(due, c)
			pods += int(c.replicas)
		}
	}
	if len(due) == 0 {
		return nil
	}
	return k.putToSleep(ctx, due)
}

// follow takes in the changes to workloads and Services.
func (k *keeper) follow(ctx context.Context) error {
	view := k.store.View()
	services := map[string]*corev1.Service{}
	var awake []workload
	for _, change := range k.cursor.Advance(view, &appsv1.Deployment{}, &appsv1.StatefulSet{}) {
		was, is := annotated(change.Old), annotated(change.New)
		if was != nil {
			k.annotated--
			delete(k.waiting, was.GetUID())
		}
		if is != nil {
			k.annotated++
		}
		if is != nil && is.settled && !is.asleep() {
			k.waiting[is.GetUID()] = &candidate{*is, time.Now().Add(is.after())}
		}
		if was != nil && (is == nil || !is.asleep()) {
			awake = append(awake, *was)
		}
		if was != nil && is != nil && maps.Equal(was.template.Labels, is.template.Labels) {
			continue
		}
		for _, service := range slices.Concat(servicesOf(view, was), servicesOf(view, is)) {
			services[state.KeyOf(service)] = service
		}
	}
	for _, change := range k.cursor.Advance(view, &corev1.Service{}) {
		_, service := state.Sides[*corev1.Service](change)
		if service != nil && (k.annotated > 0 || sleeping.Wakes(service)) {
			services[change.Key()] = service
		}
	}
	for some := range slices.Chunk(slices.Collect(maps.Values(services)), batch) {
		if err := update(ctx, k.store, func(d *state.Draft) { markServices(d, some) }); err != nil {
			return err
		}
	}
	// A workload that a change has woken may still have pods that were withdrawn.
	return k.restore(ctx, awake)
}

// annotated returns nil unless an entry is of a workload that may sleep.
func annotated(entry *state.Entry) *workload {
	if entry == nil {
		return nil
	}
	obj := entry.Object()
	if obj.GetAnnotations()[sleeping.AnnotationAfter] == "" {
		return nil
	}
	w := asWorkload(obj)
	if w.after() == 0 {
		return nil
	}
	return &w
}

func servicesOf(r state.Reader, w *workload) []*corev1.Service {
	if w == nil {
		return nil
	}
	return w.services(r)
}

func markServices(d *state.Draft, services []*corev1.Service) {
	for _, seen := range services {
		service := state.Get[*corev1.Service](d, seen.Namespace, seen.Name)
		if service == nil {
			continue
		}
		wakes := len(behind(d, service)) > 0
		if wakes == sleeping.Wakes(service) {
			continue
		}
		service = state.Edit(service)
		service.Status.Conditions = conditions.Remove(service.Status.Conditions, sleeping.ConditionWakes)
		if wakes {
			service.Status.Conditions = conditions.Set(service.Status.Conditions, metav1.Condition{
				Type: sleeping.ConditionWakes, Status: metav1.ConditionTrue, Reason: "WorkloadMaySleep",
			}, d.Timestamp())
		}
		d.Put(service, "whether it selects a workload that may sleep has changed")
	}
}

// restore puts back the withdrawn pods of those workloads that are awake.
func (k *keeper) restore(ctx context.Context, workloads []workload) error {
	if len(workloads) == 0 {
		return nil
	}
	return update(ctx, k.store, func(d *state.Draft) {
		for _, seen := range workloads {
			if w, exists := seen.reread(d); exists && !w.asleep() {
				restore(d, w.pods(d))
			}
		}
	})
}
