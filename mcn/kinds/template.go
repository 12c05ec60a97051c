package kinds

import corev1 "k8s.io/api/core/v1"

// TemplatePod is the pod that a controller would make from a template, with a pod's defaults.
func TemplatePod(namespace string, template *corev1.PodTemplateSpec) *corev1.Pod {
	template = template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace = namespace
	if setDefaults := For(pod).Default; setDefaults != nil {
		setDefaults(pod)
	}
	return pod
}
