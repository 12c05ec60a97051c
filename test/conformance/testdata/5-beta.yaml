# The beta annotations of storage. The class is the newest default, so only the last claim gets it.
apiVersion: v1
kind: PersistentVolume
metadata: {name: beta, annotations: {volume.beta.kubernetes.io/storage-class: slow}}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /srv}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: beta, namespace: shop, annotations: {volume.beta.kubernetes.io/storage-class: slow}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: beta, annotations: {storageclass.beta.kubernetes.io/is-default-class: "true"}}
provisioner: example.test/disk
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: late, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
