package sleeping

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

// Tags indexes an annotated Deployment by its pods' labels, so that a Service finds it without decoding the others.
func Tags(obj state.Object) (tags []string) {
	deployment := obj.(*appsv1.Deployment)
	if deployment.Annotations[AnnotationAfter] == "" {
		return nil
	}
	for key, value := range deployment.Spec.Template.Labels {
		tags = append(tags, labelTag(deployment.Namespace, key, value))
	}
	return tags
}

func labelTag(namespace, key, value string) string { return namespace + " " + key + "=" + value }

// DeploymentsFor returns, in key order, the annotated Deployments that have the rarest label of a Service's selector.
// Those that it selects are among them.
func DeploymentsFor(r state.Reader, service *corev1.Service) (fewest []*state.Entry) {
	kind := r.Schema().TypeOf(&appsv1.Deployment{})
	for key, value := range service.Spec.Selector {
		found := slices.Collect(r.Tagged(kind, labelTag(service.Namespace, key, value)))
		if len(found) == 0 {
			return nil
		}
		if fewest == nil || len(found) < len(fewest) {
			fewest = found
		}
	}
	return fewest
}
