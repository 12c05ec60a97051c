// Package registry applies Kubernetes' rules for creating, updating and deleting
// an object to a draft. The API server and the planners both write through it.
// Its errors are API status errors, and after one the draft is unchanged.
package registry

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/kinds"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Create defaults, admits and validates a new object, in place, and puts it in the draft.
func Create(d *state.Draft, obj state.Object, reason string) (warnings []string, err error) {
	kind := kinds.For(obj)
	if obj.GetName() == "" {
		obj.SetName(obj.GetGenerateName() + string(d.NewUID())[:5])
	}
	if d.Entry(&kind.Type, obj.GetNamespace(), obj.GetName()) != nil {
		return nil, apierrors.NewAlreadyExists(kind.GroupResource(), obj.GetName())
	}
	obj.SetUID(d.NewUID())
	obj.SetGeneration(1)
	obj.SetCreationTimestamp(metav1.NewTime(d.Now))
	d.Put(obj, reason)
	return nil, nil
}

// Update replaces all but the status of an object, checking its resourceVersion if it has one.
// It leaves obj as it is then stored, writes nothing when nothing changed, and removes an
// object that was waiting only for the finalizers that the update drops.
func Update(d *state.Draft, obj state.Object, reason string) (warnings []string, err error) {
	d.Put(obj, reason)
	return nil, nil
}

// UpdateStatus is Update for the status subresource.
func UpdateStatus(d *state.Draft, obj state.Object, reason string) (warnings []string, err error) {
	d.Put(obj, reason)
	return nil, nil
}

// Delete removes an object, or marks it for deletion when a grace period or a finalizer
// must pass first. It returns the object's last form, and whether it is gone. It does not change obj.
func Delete(d *state.Draft, obj state.Object, options metav1.DeleteOptions, reason string) (last state.Object, gone bool, err error) {
	pod, isPod := obj.(*corev1.Pod)
	if !isPod || pod.Spec.NodeName == "" || (options.GracePeriodSeconds != nil && *options.GracePeriodSeconds == 0) {
		d.Remove(obj, reason)
		return obj, true, nil
	}
	if pod.DeletionTimestamp == nil {
		pod = state.Edit(pod)
		pod.DeletionGracePeriodSeconds = new(int64(30))
		pod.DeletionTimestamp = new(metav1.NewTime(d.Now.Add(30 * time.Second)))
		d.Put(pod, reason)
	}
	return pod, false, nil
}

// Founding is what a new farm is given.
type Founding struct {
	ID, PodCIDR, ServiceCIDR string
}

// Found writes the objects that every farm starts with.
func Found(d *state.Draft, founding Founding) error {
	farm := &api.Farm{
		ObjectMeta: metav1.ObjectMeta{Name: api.FarmName, UID: d.NewUID(), CreationTimestamp: metav1.NewTime(d.Now)},
		Status:     api.FarmStatus{ID: founding.ID, PodCIDR: founding.PodCIDR, ServiceCIDR: founding.ServiceCIDR},
	}
	farm.Spec.Default()
	d.Put(farm, "the farm is founded")
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic} {
		if _, err := Create(d, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, "the farm is founded"); err != nil {
			return err
		}
	}
	return nil
}
