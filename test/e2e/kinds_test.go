package e2e

import (
	"testing"
)

func TestKindsThroughKubectl(t *testing.T) {
	k := newKubectlUser(t)
	k.ok("explain farm.spec.maxNodes", "the most MCNs")
	k.ok("explain nodeset.spec", "template")
	k.ok("get farms,members,machines,tokens,credentials,images,nodesets", "MAX NODES", "VOTER")

	const autoscaler = `{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}, maxReplicas: 3, targetCPUUtilizationPercentage: 40}}`
	k.given(autoscaler).ok("apply -f -", "created")
	k.given(autoscaler).ok("apply -f -", "unchanged")
	k.given(autoscaler).ok("apply --server-side -f -", "applied")
	k.ok("get hpa web", "/40%")

	k.given(`{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Pod, metadata: {name: db},
  spec: {containers: [{name: db, image: db}], volumes: [{name: data, gcePersistentDisk: {pdName: data}}]}}]}`).
		ok("apply --dry-run=server -f -", "Warning: spec.volumes[0].gcePersistentDisk: keeps the pod from starting")
	k.given(`{apiVersion: v1, kind: NodeSet, metadata: {name: big}, spec: {count: 1, template: {metadata: {labels: {kubernetes.io/instanceType: big}}}}}`).
		ok("apply --server-side --dry-run=server -f -", "nodeset/big")
	k.given(`{apiVersion: mcn.io/v1, kind: Farm, metadata: {name: default}, spec: {maxNodes: 4}}`).
		ok("apply --dry-run=server -o yaml -f -", "maxNodes: 4", "thresholdPercent: 80")

	k.given(`{apiVersion: v1, kind: Node, metadata: {name: made}}`).refused("create -f -", "MethodNotAllowed")
	k.refused("delete farm default", "MethodNotAllowed")
	k.refused(`patch farm default --dry-run=server --type=merge -p {"spec":{"cloud":{"name":"/bin/true"}}}`, "spec.cloud.name", "never a path")
	k.refused(`patch node h1 --dry-run=server --subresource=status --type=merge -p {"status":{"conditions":[]}}`, "only the farm")
}
