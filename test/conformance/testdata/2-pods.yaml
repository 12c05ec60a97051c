apiVersion: v1
kind: Pod
metadata: {name: process, namespace: shop, annotations: {controller.kubernetes.io/pod-deletion-cost: "5"}}
spec:
  restartPolicy: OnFailure
  activeDeadlineSeconds: 60
  terminationGracePeriodSeconds: 10
  serviceAccountName: runner
  automountServiceAccountToken: true
  enableServiceLinks: false
  imagePullSecrets: [{name: own}]
  os: {name: linux}
  readinessGates: [{conditionType: example.test/ready}]
  initContainers:
  - {name: setup, image: "registry.test:5000/setup:latest"}
  - {name: side, image: "registry.test:5000/side", restartPolicy: Always, startupProbe: {grpc: {port: 9000}}}
  containers:
  - name: app
    image: localhost/app:1
    imagePullPolicy: Never
    command: [run]
    workingDir: /srv
    terminationMessagePath: /end
    terminationMessagePolicy: FallbackToLogsOnError
    ports: [{name: http, containerPort: 80, hostPort: 8080, hostIP: 10.0.0.1, protocol: UDP}]
    resources:
      requests: {cpu: 100m, memory: 64Mi, example.test/gpu: 1}
      limits: {cpu: 1, memory: 64Mi, example.test/gpu: 1}
    resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
---
apiVersion: v1
kind: Pod
metadata: {name: environment, namespace: shop}
spec:
  containers:
  - name: app
    image: localhost/app:1
    resources: {limits: {cpu: "0.0001", memory: 1Gi}}
    env:
    - {name: PLAIN, value: text}
    - {name: NODE, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}}
    - {name: LABEL, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
    - {name: CPU, valueFrom: {resourceFieldRef: {containerName: app, resource: limits.cpu, divisor: 1m}}}
    - {name: CONFIG, valueFrom: {configMapKeyRef: {name: settings, key: app.conf}}}
    - {name: SECRET, valueFrom: {secretKeyRef: {name: tls, key: tls.key}}}
    envFrom: [{prefix: A_, configMapRef: {name: settings}}, {secretRef: {name: tls}}]
---
apiVersion: v1
kind: Pod
metadata: {name: probes, namespace: shop}
spec:
  resources: {limits: {cpu: 1, memory: 1Gi}}
  containers:
  - name: app
    image: localhost/app:1
    restartPolicy: Always
    livenessProbe:
      httpGet: {path: /healthz, port: 80, scheme: HTTPS, httpHeaders: [{name: Accept, value: text}]}
      initialDelaySeconds: 1
      timeoutSeconds: 2
      periodSeconds: 3
      successThreshold: 1
      failureThreshold: 4
      terminationGracePeriodSeconds: 5
    readinessProbe: {tcpSocket: {port: http}, successThreshold: 2}
    startupProbe: {exec: {command: [check]}}
    lifecycle: {postStart: {httpGet: {port: 80}}, preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Pod
metadata: {name: security, namespace: shop}
spec:
  hostPID: false
  hostIPC: false
  hostNetwork: false
  shareProcessNamespace: true
  securityContext:
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 1000
    fsGroupChangePolicy: OnRootMismatch
    supplementalGroups: [5]
    supplementalGroupsPolicy: Strict
    seccompProfile: {type: Localhost, localhostProfile: app.json}
    sysctls: [{name: net.core.somaxconn, value: "1024"}, {name: kernel.shmmax, value: "1"}]
  containers:
  - name: app
    image: localhost/app:1
    securityContext:
      privileged: false
      allowPrivilegeEscalation: false
      runAsUser: 1000
      procMount: Default
      capabilities: {add: [NET_ADMIN], drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
      appArmorProfile: {type: Localhost, localhostProfile: app}
---
apiVersion: v1
kind: Pod
metadata: {name: network, namespace: shop}
spec:
  hostNetwork: true
  hostname: web
  subdomain: shop
  hostAliases: [{ip: 10.0.0.1, hostnames: [db.test]}]
  dnsPolicy: None
  dnsConfig: {nameservers: [10.0.0.2], searches: [shop.test.], options: [{name: ndots, value: "2"}]}
  containers: [{name: app, image: localhost/app:1, ports: [{containerPort: 80, hostPort: 80}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: volumes, namespace: shop}
spec:
  automountServiceAccountToken: false
  containers:
  - name: app
    image: localhost/app:1
    securityContext: {privileged: true}
    volumeMounts:
    - {name: scratch, mountPath: /scratch, subPath: part, mountPropagation: Bidirectional}
    - {name: host, mountPath: /host, subPathExpr: $(POD), readOnly: true, recursiveReadOnly: IfPossible}
    volumeDevices: [{name: claim, devicePath: /dev/data}]
  volumes:
  - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1}}
  - {name: host, hostPath: {path: /srv, type: Directory}}
  - {name: claim, persistentVolumeClaim: {claimName: data}}
  - {name: config, configMap: {name: settings, defaultMode: 256, items: [{key: app.conf, path: app.conf, mode: 256}]}}
  - {name: secret, secret: {secretName: tls, defaultMode: 256}}
  - {name: nfs, nfs: {server: files.test, path: /export}}
  - {name: gluster, glusterfs: {endpoints: bricks, path: data}}
  - {name: csi, csi: {driver: disk.example.test}}
  - {name: own, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
  - name: facts
    downwardAPI:
      items:
      - {path: labels, fieldRef: {fieldPath: metadata.labels}}
      - {path: memory, resourceFieldRef: {containerName: app, resource: limits.memory, divisor: 1Mi}}
  - name: all
    projected:
      sources:
      - secret: {name: tls, items: [{key: tls.key, path: key}]}
      - configMap: {name: settings, items: [{key: app.conf, path: other}]}
      - downwardAPI: {items: [{path: name, fieldRef: {fieldPath: metadata.name}}]}
      - serviceAccountToken: {path: token, audience: vault, expirationSeconds: 700}
---
apiVersion: v1
kind: Pod
metadata: {name: placement, namespace: shop}
spec:
  containers: [{name: app, image: localhost/app:1}]
  nodeName: one
  nodeSelector: {disk: ssd}
  priorityClassName: urgent
  priority: 1000
  schedulerName: custom
  tolerations:
  - {key: spot, operator: Equal, value: "yes", effect: NoExecute, tolerationSeconds: 60}
  - {key: gpu, operator: Exists}
  topologySpreadConstraints:
  - {maxSkew: 1, minDomains: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor, labelSelector: {matchLabels: {app: web}}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: zone, operator: In, values: [a]}, {key: cores, operator: Gt, values: ["2"]}]
          matchFields: [{key: metadata.name, operator: In, values: [one]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: zone, operator: NotIn, values: [b]}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, namespaces: [shop], labelSelector: {matchExpressions: [{key: app, operator: In, values: [db]}]}}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, podAffinityTerm: {topologyKey: zone, namespaceSelector: {matchLabels: {team: web}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: gated, namespace: shop, labels: {track: blue}}
spec:
  containers: [{name: app, image: localhost/app:1}]
  schedulingGates: [{name: example.test/quota}]
  nodeSelector: {disk: ssd}
  topologySpreadConstraints:
  - {maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}, matchLabelKeys: [track]}
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, labelSelector: {}, mismatchLabelKeys: [track]}
