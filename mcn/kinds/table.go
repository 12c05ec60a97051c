package kinds

import (
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

var table = []*Kind{
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Namespace"), Resource: "namespaces", New: func() state.Object { return &corev1.Namespace{} }}, Namespaced: false},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Node"), Resource: "nodes", New: func() state.Object { return &corev1.Node{} }}, Namespaced: false},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Pod"), Resource: "pods", New: func() state.Object { return &corev1.Pod{} }}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("ReplicationController"), Resource: "replicationcontrollers", New: func() state.Object { return &corev1.ReplicationController{} }}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Service"), Resource: "services", New: func() state.Object { return &corev1.Service{} }}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Event"), Resource: "events", New: func() state.Object { return &corev1.Event{} }, Cold: true}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Resource: "configmaps", New: func() state.Object { return &corev1.ConfigMap{} }, Cold: true}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Secret"), Resource: "secrets", New: func() state.Object { return &corev1.Secret{} }, Cold: true, Sealed: true}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("ServiceAccount"), Resource: "serviceaccounts", New: func() state.Object { return &corev1.ServiceAccount{} }}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("Endpoints"), Resource: "endpoints", New: func() state.Object { return &corev1.Endpoints{} }}, Namespaced: true},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("PersistentVolume"), Resource: "persistentvolumes", New: func() state.Object { return &corev1.PersistentVolume{} }}, Namespaced: false},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("PersistentVolumeClaim"), Resource: "persistentvolumeclaims", New: func() state.Object { return &corev1.PersistentVolumeClaim{} }}, Namespaced: true},
	{Type: state.Type{GVK: appsv1.SchemeGroupVersion.WithKind("Deployment"), Resource: "deployments", New: func() state.Object { return &appsv1.Deployment{} }}, Namespaced: true},
	{Type: state.Type{GVK: appsv1.SchemeGroupVersion.WithKind("ReplicaSet"), Resource: "replicasets", New: func() state.Object { return &appsv1.ReplicaSet{} }}, Namespaced: true},
	{Type: state.Type{GVK: appsv1.SchemeGroupVersion.WithKind("StatefulSet"), Resource: "statefulsets", New: func() state.Object { return &appsv1.StatefulSet{} }}, Namespaced: true},
	{Type: state.Type{GVK: appsv1.SchemeGroupVersion.WithKind("DaemonSet"), Resource: "daemonsets", New: func() state.Object { return &appsv1.DaemonSet{} }}, Namespaced: true},
	{Type: state.Type{GVK: appsv1.SchemeGroupVersion.WithKind("ControllerRevision"), Resource: "controllerrevisions", New: func() state.Object { return &appsv1.ControllerRevision{} }}, Namespaced: true},
	{Type: state.Type{GVK: batchv1.SchemeGroupVersion.WithKind("Job"), Resource: "jobs", New: func() state.Object { return &batchv1.Job{} }}, Namespaced: true},
	{Type: state.Type{GVK: batchv1.SchemeGroupVersion.WithKind("CronJob"), Resource: "cronjobs", New: func() state.Object { return &batchv1.CronJob{} }}, Namespaced: true},
	{Type: state.Type{GVK: discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"), Resource: "endpointslices", New: func() state.Object { return &discoveryv1.EndpointSlice{} }}, Namespaced: true},
	{Type: state.Type{GVK: networkingv1.SchemeGroupVersion.WithKind("Ingress"), Resource: "ingresses", New: func() state.Object { return &networkingv1.Ingress{} }}, Namespaced: true},
	{Type: state.Type{GVK: networkingv1.SchemeGroupVersion.WithKind("IngressClass"), Resource: "ingressclasses", New: func() state.Object { return &networkingv1.IngressClass{} }}, Namespaced: false},
	{Type: state.Type{GVK: networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"), Resource: "networkpolicies", New: func() state.Object { return &networkingv1.NetworkPolicy{} }, Cold: true}, Namespaced: true},
	{Type: state.Type{GVK: storagev1.SchemeGroupVersion.WithKind("StorageClass"), Resource: "storageclasses", New: func() state.Object { return &storagev1.StorageClass{} }}, Namespaced: false},
	{Type: state.Type{GVK: autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"), Resource: "horizontalpodautoscalers", New: func() state.Object { return &autoscalingv2.HorizontalPodAutoscaler{} }}, Namespaced: true},
	{Type: state.Type{GVK: policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), Resource: "poddisruptionbudgets", New: func() state.Object { return &policyv1.PodDisruptionBudget{} }}, Namespaced: true},
	{Type: state.Type{GVK: schedulingv1.SchemeGroupVersion.WithKind("PriorityClass"), Resource: "priorityclasses", New: func() state.Object { return &schedulingv1.PriorityClass{} }}, Namespaced: false},
	{Type: state.Type{GVK: coordinationv1.SchemeGroupVersion.WithKind("Lease"), Resource: "leases", New: func() state.Object { return &coordinationv1.Lease{} }, Cold: true}, Namespaced: true},
	{Type: state.Type{GVK: rbacv1.SchemeGroupVersion.WithKind("Role"), Resource: "roles", New: func() state.Object { return &rbacv1.Role{} }}, Namespaced: true},
	{Type: state.Type{GVK: rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), Resource: "rolebindings", New: func() state.Object { return &rbacv1.RoleBinding{} }}, Namespaced: true},
	{Type: state.Type{GVK: rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), Resource: "clusterroles", New: func() state.Object { return &rbacv1.ClusterRole{} }}, Namespaced: false},
	{Type: state.Type{GVK: rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"), Resource: "clusterrolebindings", New: func() state.Object { return &rbacv1.ClusterRoleBinding{} }}, Namespaced: false},
	{Type: state.Type{GVK: api.GroupVersion.WithKind("Farm"), Resource: "farms", New: func() state.Object { return &api.Farm{} }}, Namespaced: false},
	{Type: state.Type{GVK: corev1.SchemeGroupVersion.WithKind("NodeSet"), Resource: "nodesets", New: func() state.Object { return &api.NodeSet{} }}, Namespaced: false},
	{Type: state.Type{GVK: api.GroupVersion.WithKind("Machine"), Resource: "machines", New: func() state.Object { return &api.Machine{} }}, Namespaced: false},
	{Type: state.Type{GVK: api.GroupVersion.WithKind("Member"), Resource: "members", New: func() state.Object { return &api.Member{} }}, Namespaced: false},
	{Type: state.Type{GVK: api.GroupVersion.WithKind("Token"), Resource: "tokens", New: func() state.Object { return &api.Token{} }}, Namespaced: false},
	{Type: state.Type{GVK: api.GroupVersion.WithKind("Credential"), Resource: "credentials", New: func() state.Object { return &api.Credential{} }}, Namespaced: false},
	{Type: state.Type{GVK: api.GroupVersion.WithKind("Image"), Resource: "images", New: func() state.Object { return &api.Image{} }}, Namespaced: false},
}
