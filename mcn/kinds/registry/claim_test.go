package registry

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/micro-cloud-node/mcn/mcn/state/txn"
)

func TestClusterIPsAreUniqueUntilTheyRunOut(t *testing.T) {
	f := newFarm(t, "10.68.0.0/28")
	service := func(ip string) *corev1.Service {
		return parse[corev1.Service](`{metadata: {generateName: s}, spec: {clusterIP: %q, ports: [{port: 80}]}}`, ip)
	}
	f.refused(f.create(service("10.68.0.1")), apierrors.IsInvalid, "Service default/kubernetes")
	f.refused(f.create(service("10.68.0.10")), apierrors.IsInvalid, "DNS")
	f.refused(f.create(service("10.68.0.15")), apierrors.IsInvalid, "10.68.0.0/28")
	taken := map[string]bool{"10.68.0.0": true, "10.68.0.1": true, "10.68.0.10": true, "10.68.0.15": true}
	var last *corev1.Service
	for len(taken) < 16 {
		last = service("")
		err := f.create(last)
		if taken[last.Spec.ClusterIP] || !f.dependsOn(txn.Key{Bucket: "services"}) {
			t.Fatalf("%q is, or could be, given twice", last.Spec.ClusterIP)
		}
		f.must(err)
		taken[last.Spec.ClusterIP] = true
	}
	f.refused(f.create(service("")), apierrors.IsInvalid, "every address")
	f.refused(f.create(service(last.Spec.ClusterIP)), apierrors.IsInvalid, "default/"+last.Name)
	f.must(f.delete(last, metav1.DeleteOptions{}))
	f.must(f.create(service("")))
}

func TestNodePortsFollowTheType(t *testing.T) {
	f := newDefaultFarm(t)
	web := parse[corev1.Service](`{metadata: {name: web}, spec: {type: LoadBalancer, externalTrafficPolicy: Local,
  ports: [{name: a, port: 80, nodePort: 30080}, {name: b, port: 53}, {name: c, port: 53, protocol: UDP}]}}`)
	f.must(f.create(web))
	if ports := web.Spec.Ports; ports[1].NodePort < 30000 || ports[1].NodePort != ports[2].NodePort || web.Spec.HealthCheckNodePort == 0 {
		t.Errorf("allocated %+v", web.Spec)
	}
	const rival = `{metadata: {name: rival}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30080}]}}`
	f.refused(f.create(parse[corev1.Service](rival)), apierrors.IsInvalid, "already allocated to Service default/web")
	for _, kind := range []corev1.ServiceType{corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeClusterIP} {
		web = stored(f, web)
		web.Spec.Type, web.Spec.ExternalName = kind, "db.test"
		f.must(f.update(web))
		if (web.Spec.ClusterIP == "") != (kind == corev1.ServiceTypeExternalName) {
			t.Errorf("as %s it has the address %q", kind, web.Spec.ClusterIP)
		}
	}
	f.must(f.create(parse[corev1.Service](rival)))
}

func TestANewNodePortFailsIfAnyServiceIsWrittenMeanwhile(t *testing.T) {
	f := newDefaultFarm(t)
	web := parse[corev1.Service](`{metadata: {name: web}, spec: {ports: [{port: 80}]}}`)
	f.must(f.create(web))
	for _, asked := range []int32{0, 30001} {
		web = stored(f, web)
		web.Spec.Type = corev1.ServiceTypeNodePort
		web.Spec.Ports[0].NodePort = asked
		err := f.update(web)
		if !f.dependsOn(txn.Key{Bucket: "services"}) {
			t.Errorf("another MCN could give out port %d too", web.Spec.Ports[0].NodePort)
		}
		f.must(err)
	}
}

func TestTheAPIsServiceComesBack(t *testing.T) {
	f := newDefaultFarm(t)
	before := stored(f, parse[corev1.Service](`metadata: {name: kubernetes}`))
	f.must(f.delete(before, metav1.DeleteOptions{}))
	if after := stored(f, before); after == nil || after.UID == before.UID || after.Spec.ClusterIP != "10.68.0.1" {
		t.Errorf("got %+v", after)
	}
}

func TestAnIngressRouteHasOneHolder(t *testing.T) {
	f := newDefaultFarm(t)
	ingress := func(name, host, path, pathType string) *networkingv1.Ingress {
		return parse[networkingv1.Ingress](`{metadata: {name: %s}, spec: {rules: [{host: %s, http: {paths: [
  {path: %s, pathType: %s, backend: {service: {name: web, port: {number: 80}}}}]}}]}}`, name, host, path, pathType)
	}
	f.must(f.create(ingress("first", "a.test", "/api", "Prefix")))
	f.must(f.update(ingress("first", "a.test", "/api", "ImplementationSpecific")))
	f.must(f.create(ingress("exact", "a.test", "/api", "Exact")))
	f.must(f.create(ingress("second", "b.test", "/api", "Prefix")))
	f.refused(f.create(ingress("third", "a.test", "/api/", "Prefix")), apierrors.IsInvalid, "Ingress default/first")
	f.refused(f.update(ingress("second", "a.test", "/api", "Prefix")), apierrors.IsInvalid, "Ingress default/first")
}
