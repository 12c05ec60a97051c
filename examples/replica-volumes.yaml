# Each replica has a volume of its own: the two claims first, then any unclaimed PersistentVolume named spare-...,
# then new ones. Each notes its start (+) and its stop (-) in a file there, and prints the file as it starts:
#
#   kubectl apply -f examples/replica-volumes.yaml
#   kubectl rollout restart deployment shard
#   kubectl logs -l app=shard
#   kubectl scale deployment shard --replicas 1
#   mcnctl volume
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: disk-a
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Mi
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: disk-b
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shard
spec:
  replicas: 3
  selector:
    matchLabels:
      app: shard
  template:
    metadata:
      labels:
        app: shard
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              trap 'sleep 1; echo "-$HOSTNAME" >> /data/marks; exit' TERM
              echo "+$HOSTNAME" >> /data/marks
              echo marks: $(cat /data/marks).
              while true; do sleep 3600 & wait; done
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          csi:
            driver: replica.mcn.io
            volumeAttributes:
              claims: disk-a,disk-b
              match: ^spare-
              provisioner: local
              size: 10Mi
