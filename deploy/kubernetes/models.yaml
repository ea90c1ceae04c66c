# All that replicas share outside Redis. It needs a storage class that many nodes can mount, such as NFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: constgnn-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
