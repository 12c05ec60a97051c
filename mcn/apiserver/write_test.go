package apiserver

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/micro-cloud-node/mcn/mcn/state"
)

func TestLifeOfAnObject(t *testing.T) {
	f := newFixture(t)
	created := f.expect(201, "POST "+deployments+"?fieldManager=maker", webDeployment, yamlType).has(`"manager":"maker"`, `"revisionHistoryLimit":10`)
	if got := decoded[appsv1.Deployment](created).ResourceVersion; got != f.revision() {
		t.Errorf("created at %s, but the store is at %s", got, f.revision())
	}
	f.expect(409, "POST "+deployments, webDeployment, yamlType).has("AlreadyExists")
	changed := strings.Replace(created.body, `"replicas":2`, `"replicas":3`, 1)
	f.expect(200, "PUT "+deployments+"/web", changed).has(`"replicas":3`, `"generation":2`)
	f.expect(409, "PUT "+deployments+"/web", changed).has("Conflict")
	f.expect(400, "PUT "+deployments+"/web", strings.Replace(changed, `"name":"web"`, `"name":"other"`, 1)).has("does not match the name")
	f.expect(400, "POST /apis/apps/v1/namespaces/kube-system/deployments", changed).has("does not match the namespace")
	f.expect(400, "POST "+configMaps, changed).has("is a Deployment")
	f.expect(409, "DELETE "+deployments+"/web", `{"preconditions":{"uid":"another"}}`)
	f.expect(200, "DELETE "+deployments+"/web", `{"propagationPolicy":"Background"}`).has("Success")
	f.expect(404, "PUT "+deployments+"/web", webDeployment, yamlType)
}

func TestProtobufBodies(t *testing.T) {
	f := newFixture(t)
	config := &rest.Config{Host: f.url, Transport: f.http.Transport, BearerToken: "mcn.admin.secret"}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	secrets := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("default")
	created := must(secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"k": "v"}}, metav1.CreateOptions{}))
	if string(created.Data["k"]) != "v" {
		t.Errorf("stored %v", created)
	}
	if err := secrets.Delete(t.Context(), "s", metav1.DeleteOptions{DryRun: []string{"All"}}); err != nil {
		t.Fatal(err)
	}
	f.expect(200, "GET /api/v1/namespaces/default/secrets/s", "")
}

func TestPatches(t *testing.T) {
	f := newFixture(t)
	f.expect(201, "POST "+deployments, webDeployment, yamlType)
	const patch, side = "PATCH " + deployments + "/web", `{"spec":{"template":{"spec":{"containers":[{"name":"side","image":"side:1"}]}}}}`
	f.expect(200, patch, side, strategicType).has("web:1", "side:1")
	f.expect(200, patch, side, mergeType).has("side:1").lacks("web:1")
	f.expect(200, patch, `[{"op":"replace","path":"/spec/replicas","value":7}]`, jsonPatchType).has(`"replicas":7`)
	f.expect(422, patch, `[{"op":"test","path":"/spec/replicas","value":8}]`, jsonPatchType)
	f.expect(422, patch, `{"spec":{"replicas":-1}}`, mergeType).has("spec.replicas")
	f.expect(422, patch, `{"spec":{"replicas":"many"}}`, mergeType).has("spec.replicas")
	f.expect(422, patch, `{"metadata":{"name":"other"}}`, mergeType)
	f.expect(409, patch, `{"metadata":{"resourceVersion":"1"}}`, mergeType)
	f.expect(400, patch, `{`, mergeType)
	f.expect(415, patch, `{}`)
	f.expect(404, patch+"-site", `{}`, mergeType)
	f.expect(200, patch, `{"status":{"replicas":5}}`, mergeType).lacks(`"replicas":5`)
	f.expect(200, patch+"/status", `{"status":{"replicas":5},"spec":{"replicas":6}}`, mergeType).has(`"replicas":5`, `"replicas":7`, `"subresource":"status"`)
}

func TestOwnKindsTakeEveryPatch(t *testing.T) {
	f := newFixture(t)
	const farm = "PATCH /apis/mcn.io/v1/farms/default"
	f.expect(200, farm, `{"spec":{"maxNodes":3}}`, strategicType).has(`"maxNodes":3`)
	f.expect(200, farm, `{"spec":{"maxNodes":4}}`, mergeType).has(`"maxNodes":4`)
	f.expect(200, farm+"?fieldManager=a&force=true", `{apiVersion: mcn.io/v1, kind: Farm, spec: {maxNodes: 5}}`, applyType).has(`"maxNodes":5`)
}

func TestPatchesAtOnceAreAllKept(t *testing.T) {
	f := newFixture(t, configMap("a"))
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() {
			f.open("PATCH "+configMaps+"/a", fmt.Sprintf(`{"data":{"k%d":""}}`, i), mergeType).Body.Close()
		})
	}
	writers.Wait()
	if got := state.Get[*corev1.ConfigMap](f.store.View(), "default", "a").Data; len(got) != 20 {
		t.Errorf("kept %v", got)
	}
}

func TestServerSideApply(t *testing.T) {
	f := newFixture(t)
	const apply = "PATCH " + deployments + "/web?fieldManager="
	intent := func(spec string) string { return "{apiVersion: apps/v1, kind: Deployment, spec: " + spec + "}" }
	f.expect(422, "PATCH "+deployments+"/web", webDeployment, applyType).has("fieldManager")
	f.expect(201, apply+"one", webDeployment, applyType).has(`"operation":"Apply"`)
	before := f.revision()
	if f.expect(200, apply+"one", webDeployment, applyType); f.revision() != before {
		t.Error("the same intent was written again")
	}
	f.expect(200, apply+"two", intent("{template: {spec: {containers: [{name: side, image: 'side:1'}]}}}"), applyType).has("web:1", "side:1")
	f.expect(409, apply+"two", intent("{replicas: 5}"), applyType).has(`conflict with \"one\"`, ".spec.replicas")
	f.expect(200, apply+"two&force=true", intent("{replicas: 5}"), applyType).has(`"replicas":5`).lacks("side:1")
	f.expect(400, apply+"two", intent("{replica: 5}"), applyType).has(".spec.replica")
	f.expect(400, apply+"two", "{apiVersion: v1, kind: Pod}", applyType)
}

func TestClientSideApplyIsTakenOverWithoutConflict(t *testing.T) {
	f := newFixture(t)
	const plain = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"old"}}`
	annotated := strings.Replace(plain, `"name":"a"`, fmt.Sprintf(`"name":"a","annotations":{%q:%q}`, corev1.LastAppliedConfigAnnotation, plain), 1)
	f.expect(201, "POST "+configMaps+"?fieldManager=kubectl-client-side-apply", annotated)
	changed := strings.Replace(plain, "old", "new", 1)
	f.expect(409, "PATCH "+configMaps+"/a?fieldManager=helm", changed, applyType)
	f.expect(200, "PATCH "+configMaps+"/a?fieldManager=kubectl", changed, applyType).lacks("old")
	f.expect(200, "PATCH "+configMaps+"/a", `[{"op":"remove","path":"/metadata/managedFields/1"}]`, jsonPatchType).lacks("kubectl-client-side-apply")
}

func TestScale(t *testing.T) {
	f := newFixture(t)
	const apply, scale = "PATCH " + deployments + "/web?fieldManager=one", deployments + "/web/scale"
	f.expect(201, apply, webDeployment, applyType)
	read := f.expect(200, "GET "+scale, "").has(`"kind":"Scale"`, `"selector":"app=web"`)
	f.expect(200, "PATCH "+scale+"?fieldManager=scaler", `{"spec":{"replicas":4}}`, mergeType).has(`"replicas":4`)
	f.expect(409, "PUT "+scale, read.body)
	f.expect(409, apply, webDeployment, applyType).has(`\"scaler\" with subresource \"scale\"`)
	const intent = "{apiVersion: autoscaling/v1, kind: Scale, spec: {replicas: 0}}"
	f.expect(409, "PATCH "+scale+"?fieldManager=two", intent, applyType)
	f.expect(200, "PATCH "+scale+"?fieldManager=two&force=true", intent, applyType)
	f.expect(200, "GET "+deployments+"/web", "").has(`"replicas":0`, "web:1")
}

func TestAnOlderVersionIsTheSameObject(t *testing.T) {
	f := newFixture(t)
	const path = "/namespaces/default/horizontalpodautoscalers/web"
	const v1 = `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler,
  spec: {maxReplicas: 3, targetCPUUtilizationPercentage: 55, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`
	f.expect(201, "PATCH /apis/autoscaling/v1"+path+"?fieldManager=one", v1, applyType).has(`"targetCPUUtilizationPercentage":55`)
	f.expect(200, "GET /apis/autoscaling/v2"+path, "").has(`"averageUtilization":55`)
	f.expect(409, "PATCH /apis/autoscaling/v2"+path+"?fieldManager=two", "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {maxReplicas: 4}}", applyType)
	f.expect(200, "PATCH /apis/autoscaling/v1"+path, `{"spec":{"targetCPUUtilizationPercentage":66}}`, strategicType)
	f.expect(200, "GET /apis/autoscaling/v2"+path, "").has(`"averageUtilization":66`)
}

func TestDryRunsStoreNothing(t *testing.T) {
	f := newFixture(t, configMap("a"), pod("p", ""))
	before := f.revision()
	f.expect(201, "POST "+deployments+"?dryRun=All", webDeployment, yamlType).has("RollingUpdate")
	f.expect(201, "PATCH "+deployments+"/web?dryRun=All&fieldManager=a", webDeployment, applyType)
	f.expect(200, "PATCH "+configMaps+"/a?dryRun=All", `{"data":{"k":"v"}}`, mergeType).has(`"k":"v"`)
	f.expect(200, "DELETE "+configMaps+"/a?dryRun=All", `{"dryRun":null}`)
	f.expect(200, "DELETE "+configMaps, `{"dryRun":["All"]}`)
	f.expect(201, "POST /api/v1/namespaces/default/pods/p/eviction?dryRun=All", `{"metadata":{"name":"p"}}`)
	f.expect(422, "DELETE "+configMaps+"/a?dryRun=true", "")
	if f.revision() != before {
		t.Error("a dry run wrote")
	}
	f.expect(201, "POST /api/v1/namespaces/default/pods/p/eviction", `{"metadata":{"name":"p"}}`)
	f.expect(404, "GET /api/v1/namespaces/default/pods/p", "")
}

func TestFieldValidation(t *testing.T) {
	f := newFixture(t, configMap("a"))
	const post, unknown = "POST " + configMaps + "?dryRun=All&fieldValidation=", `{"metadata":{"name":"b"},"Data":{}}`
	f.expect(400, post+"Strict", unknown).has(`ConfigMap \"b\"`, `strict decoding error: unknown field \"Data\"`)
	f.expect(201, post, unknown).has(`299 - "unknown field \"Data\""`)
	f.expect(201, post+"Ignore", unknown).lacks("unknown field")
	f.expect(422, post+"Lax", unknown)
	f.expect(400, post+"Strict", "metadata: {name: b}\ndata: {k: a, k: b}", yamlType).has("already set")
	f.expect(422, "PATCH "+configMaps+"/a?fieldValidation=Strict", `{"dta":{"k":"v"}}`, strategicType).has("dta")
	f.expect(400, "PATCH "+configMaps+"/a?fieldValidation=Strict", `{"data":{"k":"a","k":"b"}}`, mergeType).has("duplicate field")
	f.expect(200, "PATCH "+configMaps+"/a", `{"dta":{"k":"v"}}`, mergeType).has("unknown field")
}

func TestDeleteCollection(t *testing.T) {
	f := newFixture(t, configMap("kept", "mine"))
	for i := range deleteBatch + 1 {
		f.put(configMap(fmt.Sprint("c", i), "mine", "old"))
	}
	if got := names(f.expect(200, "DELETE "+configMaps+"?labelSelector=old", "")); len(got) != deleteBatch+1 {
		t.Errorf("deleted %d", len(got))
	}
	wantNames(t, f.expect(200, "GET "+configMaps+"?labelSelector=mine", ""), "kept")
}

func TestInputPastTheLimitsIsRefused(t *testing.T) {
	f := newFixture(t, configMap("a"))
	before := f.revision()
	deep, bomb := strings.Repeat(`{"a":`, 101)+"1"+strings.Repeat("}", 101), "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 9))
	}
	const post, patch = "POST " + configMaps, "PATCH " + configMaps + "/a?fieldManager=a"
	f.expect(413, post, strings.Repeat(" ", 3<<20+1)).has("3 MiB")
	f.expect(400, post, deep).has("100 levels")
	f.expect(400, post, bomb, yamlType).has("aliases")
	f.expect(400, patch, bomb, applyType).has("aliases")
	for _, contentType := range []string{applyType, mergeType, strategicType, jsonPatchType} {
		f.expect(400, patch, deep, contentType).has("100 levels")
	}
	f.expect(413, patch, "["+strings.Repeat("{},", maxPatchOperations)+"{}]", jsonPatchType).has("operations")
	doubling := `[{"op":"add","path":"/data","value":{"k":"v"}}`
	for i := range 40 {
		doubling += fmt.Sprintf(`,{"op":"copy","from":"/data","path":"/data/%d"}`, i)
	}
	f.expect(422, patch, doubling+"]", jsonPatchType).has("exceeding the limit")
	if f.revision() != before {
		t.Error("a refused request wrote")
	}
}
