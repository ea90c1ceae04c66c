# A pod for `constgnn load` and `import-model`, so that they take no memory from a replica. Scale it to 1 to use it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: constgnn-admin
spec:
  replicas: 0
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: constgnn
      app.kubernetes.io/component: admin
  template:
    metadata:
      labels: *labels
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: admin
          image: constgnn
          command: [sleep, infinity]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          env:
            - name: CONSTGNN_STORE
              valueFrom: { secretKeyRef: { name: constgnn, key: store } }
          resources:
            requests: { cpu: "1", memory: 4Gi }
          volumeMounts:
            - { name: models, mountPath: /var/lib/constgnn/models }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: constgnn-models }
