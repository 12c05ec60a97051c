apiVersion: v1
kind: Service
metadata: {name: inside, namespace: shop}
spec:
  type: ClusterIP
  clusterIP: 10.68.0.50
  ipFamilies: [IPv4]
  ipFamilyPolicy: PreferDualStack
  selector: {app: web}
  externalIPs: [192.0.2.1]
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
  internalTrafficPolicy: Local
  trafficDistribution: PreferClose
  ports:
  - {name: http, port: 80, targetPort: http, appProtocol: http}
  - {name: dns, port: 7, targetPort: 53, protocol: UDP}
---
apiVersion: v1
kind: Service
metadata: {name: outside, namespace: shop}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  healthCheckNodePort: 30002
  allocateLoadBalancerNodePorts: true
  loadBalancerClass: example.test/balancer
  loadBalancerSourceRanges: [192.0.2.0/24]
  ports: [{port: 80, nodePort: 30001}]
---
{apiVersion: v1, kind: Service, metadata: {name: ported, namespace: shop}, spec: {type: NodePort, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: headless, namespace: shop}, spec: {clusterIP: None, selector: {app: db}}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias, namespace: shop}, spec: {type: ExternalName, externalName: db.example.test., ports: [{port: 80}]}}
---
apiVersion: v1
kind: Endpoints
metadata: {name: manual, namespace: shop}
subsets:
- addresses: [{ip: 192.0.2.1, hostname: one, nodeName: one}]
  ports: [{name: http, port: 80, protocol: UDP, appProtocol: http}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: manual, namespace: shop, labels: {kubernetes.io/service-name: manual}}
addressType: IPv4
endpoints: [{addresses: [192.0.2.1], hostname: one, nodeName: one, conditions: {ready: true}}]
ports: [{name: http, port: 80, protocol: UDP, appProtocol: http}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: edge, annotations: {ingressclass.kubernetes.io/is-default-class: "true"}}
spec:
  controller: example.test/edge
  parameters: {apiGroup: example.test, kind: Settings, name: edge, scope: Namespace, namespace: shop}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: shop, annotations: {kubernetes.io/ingress.class: web}}
spec:
  ingressClassName: web
  defaultBackend: {resource: {apiGroup: example.test, kind: Bucket, name: files}}
  tls: [{hosts: ["*.shop.test"], secretName: tls}]
  rules:
  - host: www.shop.test
    http:
      paths:
      - {path: /api, pathType: Prefix, backend: {service: {name: inside, port: {number: 80}}}}
      - {path: /, pathType: ImplementationSpecific, backend: {service: {name: inside, port: {name: http}}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  policyTypes: [Ingress, Egress]
  ingress: [{from: [{podSelector: {matchLabels: {app: edge}}}], ports: [{port: http}]}]
  egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/28]}}], ports: [{protocol: UDP, port: 53, endPort: 60}]}]
