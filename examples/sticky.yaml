# Two replicas that stay together, on one MCN and one disk. Each notes its start (+) and its stop (-) in a file,
# and prints the file as it starts. After an update, the log shows that new pods started before the old ones stopped:
#
#   kubectl apply -f examples/sticky.yaml
#   kubectl rollout restart deployment diary
#   kubectl logs deployment/diary
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: diary
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Mi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: diary
spec:
  replicas: 2
  selector:
    matchLabels:
      app: diary
  template:
    metadata:
      labels:
        app: diary
      annotations:
        scheduler.alpha.kubernetes.io/name: stickToExistingNodeScheduler
    spec:
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -c
            - |
              trap 'echo "-$HOSTNAME" >> /data/marks; exit' TERM
              echo "+$HOSTNAME" >> /data/marks
              echo marks: $(cat /data/marks).
              while true; do sleep 3600 & wait; done
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: diary
