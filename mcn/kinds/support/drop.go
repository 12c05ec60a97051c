package support

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Drop takes image volumes and their mounts out of any object that has a pod's spec, and
// warns of each. Kubernetes does the same by default, so such a pod starts there too.
func Drop(obj state.Object) []string {
	spec, path := podSpecOf(reflect.ValueOf(obj), nil)
	if spec == nil {
		return nil
	}
	var w warnings
	dropped := map[string]bool{}
	for i, volume := range spec.Volumes {
		if volume.Image != nil {
			dropped[volume.Name] = true
			w.ignore(true, path.Child("volumes").Index(i).Child("image"), "the volume and its mounts are dropped, as in Kubernetes "+api.KubernetesVersion)
		}
	}
	if len(dropped) == 0 {
		return nil
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Image != nil })
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			containers[i].VolumeMounts = slices.DeleteFunc(containers[i].VolumeMounts, func(m corev1.VolumeMount) bool { return dropped[m.Name] })
		}
	}
	return w
}

// podSpecOf follows specs and templates down to a pod's spec, or returns nil.
func podSpecOf(v reflect.Value, path *field.Path) (*corev1.PodSpec, *field.Path) {
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
		return nil, nil
	}
	if spec, found := v.Addr().Interface().(*corev1.PodSpec); found {
		return spec, path
	}
	for f, value := range v.Fields() {
		if f.Name == "Spec" || f.Name == "Template" || f.Name == "JobTemplate" {
			return podSpecOf(value, path.Child(jsonName(f)))
		}
	}
	return nil, nil
}
