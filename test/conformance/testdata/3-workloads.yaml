apiVersion: v1
kind: ReplicationController
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  minReadySeconds: 1
  selector: {app: web}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: localhost/app:1}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchExpressions: [{key: app, operator: Exists}]}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: app, image: localhost/app:1}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop, annotations: {note: text}, finalizers: [example.test/hold]}
spec:
  replicas: 2
  minReadySeconds: 10
  progressDeadlineSeconds: 60
  revisionHistoryLimit: 3
  paused: false
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 50%}}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, annotations: {note: text}}
    spec:
      restartPolicy: Always
      serviceAccount: runner
      hostNetwork: true
      terminationGracePeriodSeconds: 5
      containers: [{name: app, image: localhost/app:1, ports: [{containerPort: 80, hostPort: 80}], resources: {limits: {cpu: 1}}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  replicas: 2
  serviceName: db
  podManagementPolicy: Parallel
  revisionHistoryLimit: 3
  minReadySeconds: 1
  ordinals: {start: 1}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: app, image: localhost/app:1, volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: shop}
spec:
  minReadySeconds: 1
  revisionHistoryLimit: 3
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      containers: [{name: app, image: localhost/app:1, volumeMounts: [{name: tools, mountPath: /tools}]}]
      volumes: [{name: tools, image: {reference: localhost/tools:1}}]
---
{apiVersion: apps/v1, kind: ControllerRevision, metadata: {name: db-1, namespace: shop}, revision: 1, data: {spec: text}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: plain, namespace: shop}
spec:
  parallelism: 2
  completions: 4
  backoffLimit: 2
  activeDeadlineSeconds: 60
  ttlSecondsAfterFinished: 60
  suspend: true
  manualSelector: false
  podReplacementPolicy: Failed
  managedBy: example.test/queue
  template:
    metadata: {labels: {app: batch}}
    spec: {restartPolicy: OnFailure, nodeSelector: {disk: ssd}, containers: [{name: app, image: localhost/app:1}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: indexed, namespace: shop, labels: {team: web}}
spec:
  completionMode: Indexed
  parallelism: 7
  completions: 6
  backoffLimitPerIndex: 1
  maxFailedIndexes: 2
  successPolicy: {rules: [{succeededIndexes: "0,2-4", succeededCount: 2}]}
  podFailurePolicy:
    rules:
    - {action: FailIndex, onExitCodes: {containerName: app, operator: In, values: [1, 42]}}
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "False"}]}
  manualSelector: true
  selector: {matchLabels: {app: indexed}}
  template:
    metadata: {labels: {app: indexed}}
    spec: {restartPolicy: Never, containers: [{name: app, image: localhost/app:1}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: shop}
spec:
  schedule: "0 3 * * *"
  timeZone: Europe/Oslo
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 2
  suspend: true
  jobTemplate:
    metadata: {labels: {app: nightly}}
    spec:
      backoffLimit: 1
      manualSelector: false
      template: {spec: {restartPolicy: Never, containers: [{name: app, image: localhost/app:1}]}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: 5
  metrics:
  - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
  - {type: ContainerResource, containerResource: {name: memory, container: app, target: {type: AverageValue, averageValue: 1000}}}
  - {type: Pods, pods: {metric: {name: requests}, target: {type: AverageValue, averageValue: 10}}}
  - {type: External, external: {metric: {name: queue}, target: {type: Value, value: 10}}}
  - {type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: web}, metric: {name: hits}, target: {type: Value, value: 10}}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 60, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 30}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec: {minAvailable: 1, unhealthyPodEvictionPolicy: AlwaysAllow, selector: {matchLabels: {app: web}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db, namespace: shop}, spec: {maxUnavailable: 10%}}
