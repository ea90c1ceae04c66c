apiVersion: apps/v1
kind: Deployment
metadata:
  name: constgnn
spec:
  replicas: 3
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: constgnn
      app.kubernetes.io/component: replica
  template:
    metadata:
      labels: *labels
    spec:
      # Otherwise the Service named constgnn would set CONSTGNN_PORT to tcp://ADDRESS:8000.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # 5 s to leave the Service, then up to 30 s for requests in flight
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: { matchLabels: *labels }
      initContainers:
        # numba ignores a cache that it cannot write to.
        - name: kernels
          image: constgnn
          command: [cp, -R, /var/cache/constgnn/., /kernels]
          securityContext: &confined
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: kernels, mountPath: /kernels }
      containers:
        - name: constgnn
          image: constgnn
          securityContext: *confined
          env:
            - { name: CONSTGNN_DEVICE, value: cpu }
            - { name: CONSTGNN_THREADS, value: "2" }
            - name: CONSTGNN_STORE
              valueFrom: { secretKeyRef: { name: constgnn, key: store } }
            - name: CONSTGNN_READ_KEYS
              valueFrom: { secretKeyRef: { name: constgnn, key: read-keys } }
            - name: CONSTGNN_WRITE_KEYS
              valueFrom: { secretKeyRef: { name: constgnn, key: write-keys } }
          ports:
            - { name: http, containerPort: 8000 }
          resources:
            requests: { cpu: "2", memory: 2Gi }
            limits: { memory: 4Gi }
          # On another CPU model than the builder's, the kernels are compiled again before the pod is ready.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 100
          # A store that is down takes replicas out of the Service, and does not restart them.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 10
            timeoutSeconds: 8
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          lifecycle:
            preStop:
              exec: { command: [sleep, "5"] }
          volumeMounts:
            - { name: models, mountPath: /var/lib/constgnn/models, readOnly: true }
            - { name: kernels, mountPath: /var/cache/constgnn }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: constgnn-models }
        - { name: kernels, emptyDir: {} }
        - { name: scratch, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: constgnn
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: constgnn
      app.kubernetes.io/component: replica
