package kinds

import (
	"maps"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/api/sleeping"
	"github.com/micro-cloud-node/mcn/mcn/kinds/admit"
	"github.com/micro-cloud-node/mcn/mcn/kinds/columns"
	"github.com/micro-cloud-node/mcn/mcn/kinds/defaults"
	"github.com/micro-cloud-node/mcn/mcn/kinds/support"
	"github.com/micro-cloud-node/mcn/mcn/kinds/validate"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func workloadKinds() []*Kind {
	apps, batch := appsv1.SchemeGroupVersion, batchv1.SchemeGroupVersion
	return []*Kind{
		define(entry[*corev1.ReplicationController]{
			group:      core,
			resource:   "replicationcontrollers",
			shortNames: []string{"rc"},
			inAll:      true,
			orphans:    true,
			defaults:   defaults.ReplicationController,
			changed:    specChanged[*corev1.ReplicationController],
			validate:   validate.ReplicationController,
			warn:       support.ReplicationController,
			advise:     support.Replicas[*corev1.ReplicationController],
			columns:    columns.ReplicationController(),
			fields:     func(c *corev1.ReplicationController) fields.Set { return count("status.replicas", c.Status.Replicas) },
			scale: scaleOf(func(c *corev1.ReplicationController) (**int32, int32, *metav1.LabelSelector) {
				return &c.Spec.Replicas, c.Status.Replicas, &metav1.LabelSelector{MatchLabels: c.Spec.Selector}
			}),
		}),
		define(entry[*appsv1.Deployment]{
			group:      apps,
			resource:   "deployments",
			shortNames: []string{"deploy"},
			inAll:      true,
			dormant:    dormantWorkload,
			tags:       sleeping.Tags,
			defaults:   defaults.Deployment,
			validate:   validate.Deployment,
			warn:       support.Deployment,
			advise:     support.Replicas[*appsv1.Deployment],
			columns:    columns.Deployment(),
			// Annotations count because they are copied to the ReplicaSets.
			changed: func(d, old *appsv1.Deployment) bool {
				return specChanged(d, old) || !maps.Equal(d.Annotations, old.Annotations)
			},
			scale: scaleOf(func(d *appsv1.Deployment) (**int32, int32, *metav1.LabelSelector) {
				return &d.Spec.Replicas, d.Status.Replicas, d.Spec.Selector
			}),
		}),
		define(entry[*appsv1.ReplicaSet]{
			group:      apps,
			resource:   "replicasets",
			shortNames: []string{"rs"},
			inAll:      true,
			dormant:    dormantWorkload,
			defaults:   defaults.ReplicaSet,
			changed:    specChanged[*appsv1.ReplicaSet],
			validate:   validate.ReplicaSet,
			warn:       support.ReplicaSet,
			advise:     support.Replicas[*appsv1.ReplicaSet],
			columns:    columns.ReplicaSet(),
			fields:     func(s *appsv1.ReplicaSet) fields.Set { return count("status.replicas", s.Status.Replicas) },
			scale: scaleOf(func(s *appsv1.ReplicaSet) (**int32, int32, *metav1.LabelSelector) {
				return &s.Spec.Replicas, s.Status.Replicas, s.Spec.Selector
			}),
		}),
		define(entry[*appsv1.StatefulSet]{
			group:      apps,
			resource:   "statefulsets",
			shortNames: []string{"sts"},
			inAll:      true,
			name:       apivalidation.NameIsDNSLabel,
			defaults:   defaults.StatefulSet,
			changed:    specChanged[*appsv1.StatefulSet],
			validate:   validate.StatefulSet,
			warn:       support.StatefulSet,
			advise:     support.Replicas[*appsv1.StatefulSet],
			columns:    columns.StatefulSet(),
			scale: scaleOf(func(s *appsv1.StatefulSet) (**int32, int32, *metav1.LabelSelector) {
				return &s.Spec.Replicas, s.Status.Replicas, s.Spec.Selector
			}),
		}),
		define(entry[*appsv1.DaemonSet]{
			group:      apps,
			resource:   "daemonsets",
			shortNames: []string{"ds"},
			inAll:      true,
			defaults:   defaults.DaemonSet,
			admit:      admit.DaemonSet,
			changed:    specChanged[*appsv1.DaemonSet],
			validate:   validate.DaemonSet,
			warn:       support.DaemonSet,
			columns:    columns.DaemonSet(),
		}),
		define(entry[*appsv1.ControllerRevision]{
			group:    apps,
			resource: "controllerrevisions",
			validate: validate.ControllerRevision,
			columns:  columns.ControllerRevision(),
		}),
		define(entry[*batchv1.Job]{
			group:    batch,
			resource: "jobs",
			inAll:    true,
			orphans:  true,
			defaults: defaults.Job,
			admit:    admit.Job,
			changed:  specChanged[*batchv1.Job],
			validate: validate.Job,
			warn:     support.Job,
			columns:  columns.Job(),
			fields:   func(j *batchv1.Job) fields.Set { return count("status.successful", j.Status.Succeeded) },
		}),
		define(entry[*batchv1.CronJob]{
			group:      batch,
			resource:   "cronjobs",
			shortNames: []string{"cj"},
			inAll:      true,
			defaults:   defaults.CronJob,
			changed:    specChanged[*batchv1.CronJob],
			validate:   validate.CronJob,
			warn:       support.CronJob,
			columns:    columns.CronJob(),
		}),
		define(entry[*autoscalingv2.HorizontalPodAutoscaler]{
			group:      autoscalingv2.SchemeGroupVersion,
			resource:   "horizontalpodautoscalers",
			shortNames: []string{"hpa"},
			inAll:      true,
			defaults:   defaults.Autoscaler,
			versions:   []Version{autoscalerV1()},
			validate:   validate.Autoscaler,
			warn:       support.Autoscaler,
			columns:    columns.Autoscaler(),
		}),
		define(entry[*policyv1.PodDisruptionBudget]{
			group:      policyv1.SchemeGroupVersion,
			resource:   "poddisruptionbudgets",
			shortNames: []string{"pdb"},
			name:       pathSegment,
			changed:    specChanged[*policyv1.PodDisruptionBudget],
			validate:   validate.DisruptionBudget,
			columns:    columns.DisruptionBudget(),
		}),
		define(entry[*schedulingv1.PriorityClass]{
			group:       schedulingv1.SchemeGroupVersion,
			resource:    "priorityclasses",
			shortNames:  []string{"pc"},
			clusterWide: true,
			defaults:    defaults.PriorityClass,
			allocate:    admit.DefaultPriority,
			keep:        admit.KeepPriorityClass,
			changed:     func(_, _ *schedulingv1.PriorityClass) bool { return false },
			validate:    validate.PriorityClass,
			columns:     columns.PriorityClass(),
		}),
	}
}

func count(name string, n int32) fields.Set { return fields.Set{name: strconv.Itoa(int(n))} }

// scaleOf builds the scale subresource from where a kind keeps its wanted size, its present size and its selector.
func scaleOf[T state.Object](parts func(T) (wanted **int32, present int32, selector *metav1.LabelSelector)) *Scale {
	return &Scale{
		Get: func(obj state.Object) (spec autoscalingv1.ScaleSpec, status autoscalingv1.ScaleStatus) {
			wanted, present, selector := parts(obj.(T))
			spec.Replicas, status.Replicas = present, present
			if *wanted != nil {
				spec.Replicas = **wanted
			}
			if parsed, err := metav1.LabelSelectorAsSelector(selector); err == nil {
				status.Selector = parsed.String()
			}
			return spec, status
		},
		Set: func(obj state.Object, replicas int32) {
			wanted, _, _ := parts(obj.(T))
			*wanted = &replicas
		},
	}
}

// dormantWorkload leaves out a sleeper that has a record of evictions, since that is looked for in entries' metadata.
func dormantWorkload(obj state.Object) bool {
	return sleeping.Asleep(obj) && obj.GetAnnotations()[api.AnnotationEvictions] == ""
}
