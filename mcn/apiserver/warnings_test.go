package apiserver

import (
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestMistakesThatChangeNothingAreWarnedOf(t *testing.T) {
	f := newFixture(t)
	const inTemplate = "spec.template.metadata."
	for _, c := range []struct{ own, labels, annotations, volume, want string }{
		{annotations: `mcn.io/weight: "3", mcn.io/movable: "true", mcn.io/auxiliary: "false"`, own: `mcn.io/movable: "true"`},
		{annotations: `mcn.io/wieght: "3"`, want: inTemplate + "annotations[mcn.io/wieght]: has no effect"},
		{annotations: `mcn.io/movable: "yes"`, want: inTemplate + "annotations[mcn.io/movable]: has no effect"},
		{labels: `mcn.io/weight: "3"`, want: inTemplate + "labels[mcn.io/weight]: has no effect"},
		{own: `mcn.io/auxiliary: "true"`, want: "metadata.annotations[mcn.io/auxiliary]: has no effect"},
		{volume: `{name: v, csi: {driver: replica.mcn.io, volumeAttributes: {provisioner: gp2}}}`, want: "volumes[0].csi.volumeAttributes[provisioner]: there is no StorageClass"},
	} {
		manifest := fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {annotations: {%s}}, spec: {selector: {matchLabels: {app: web}},
			template: {metadata: {labels: {app: web, %s}, annotations: {%s}}, spec: {containers: [{name: c, image: web}], volumes: [%s]}}}}`, c.own, c.labels, c.annotations, c.volume)
		if r := f.expect(201, "PATCH "+deployments+"/web?fieldManager=one&dryRun=All", manifest, applyType).has(c.want); c.want == "" {
			r.lacks("has no effect")
		}
	}
	f.expect(201, "PATCH /api/v1/namespaces/default/persistentvolumeclaims/data?fieldManager=one", `{apiVersion: v1, kind: PersistentVolumeClaim,
		metadata: {annotations: {mcn.io/reclaim-policy: retain}}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, applyType).
		has("metadata.annotations[mcn.io/reclaim-policy]: has no effect")
	f.expect(201, "PATCH /apis/networking.k8s.io/v1/namespaces/default/ingresses/web?fieldManager=one", `{apiVersion: networking.k8s.io/v1, kind: Ingress,
		metadata: {annotations: {mcn.io/https-redirect: "yes"}}, spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}}`, applyType).
		has("metadata.annotations[mcn.io/https-redirect]: has no effect")
}

func TestScalingAgainstASignalIsWarnedOf(t *testing.T) {
	f := newFixture(t)
	web := decoded[appsv1.Deployment](f.expect(201, "PATCH "+deployments+"/web?fieldManager=one", webDeployment, applyType))
	f.put(&api.Signal{
		ObjectMeta: metav1.ObjectMeta{Name: "slow"},
		Status:     api.SignalStatus{Phase: api.SignalLive, Direction: api.Up, Size: 3, TargetUID: web.UID},
	})
	f.expect(200, "PATCH "+deployments+"/web/scale", `{"spec":{"replicas":1}}`, mergeType).has("spec.replicas: a signal holds it at 3")
	f.expect(200, "PATCH "+deployments+"/web/scale", `{"spec":{"replicas":4}}`, mergeType).lacks("signal")

	set := decoded[api.NodeSet](f.expect(201, "PATCH /api/v1/nodesets/a?fieldManager=one", "{apiVersion: v1, kind: NodeSet, spec: {max: 4}}", applyType))
	f.put(&api.Signal{
		ObjectMeta: metav1.ObjectMeta{Name: "cheap"},
		Status:     api.SignalStatus{Phase: api.SignalLive, Direction: api.Down, Size: 1, TargetUID: set.UID},
	})
	f.expect(200, "PATCH /api/v1/nodesets/a/scale", `{"spec":{"replicas":3}}`, mergeType).has("spec.count: a signal holds the set at 1")
	f.expect(200, "PATCH /api/v1/nodesets/a/scale", `{"spec":{"replicas":0}}`, mergeType).lacks("signal")
}

func TestScalingAMigratedNodeSetIsWarnedOf(t *testing.T) {
	f := newFixture(t, &api.NodeSet{ObjectMeta: metav1.ObjectMeta{Name: "new"}}, &api.NodeSet{
		ObjectMeta: metav1.ObjectMeta{Name: "old", Annotations: map[string]string{api.AnnotationMigrateTo: "new"}},
		Status:     api.NodeSetStatus{Migration: &api.Migration{To: "new", Done: true}},
	})
	f.expect(200, "PATCH /api/v1/nodesets/old/scale", `{"spec":{"replicas":2}}`, mergeType).has("spec.count: has no effect", "migrate --cancel old")
}

func TestScalingANodeSetToItsOldCountActsAgain(t *testing.T) {
	f := newFixture(t)
	const path, manifest = "PATCH /api/v1/nodesets/a", "{apiVersion: v1, kind: NodeSet, spec: {count: 3, min: 1, max: 4}}"
	stored := func() *api.NodeSet { return state.Get[*api.NodeSet](f.store.View(), "", "a") }
	f.expect(201, path+"?fieldManager=one", manifest, applyType)
	shrunk := state.Edit(stored())
	shrunk.Status = api.NodeSetStatus{Desired: 1, Ready: 1, AppliedCount: new(int32(3))}
	f.put(shrunk)

	f.expect(200, path+"?fieldManager=one", manifest, applyType)
	if stored().Status.AppliedCount == nil {
		t.Error("applying the file again undid the scaling")
	}
	f.expect(200, path+"/scale", `{"spec":{"replicas":3}}`, mergeType)
	if stored().Status.AppliedCount != nil {
		t.Error("the farm still takes the count for applied")
	}
}
