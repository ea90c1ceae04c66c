apiVersion: v1
kind: Service
metadata:
  name: constgnn
spec:
  selector:
    app.kubernetes.io/name: constgnn
    app.kubernetes.io/component: replica
  ports:
    - { name: http, port: 8000, targetPort: http }
---
# One address for each replica, for Prometheus. Replicas that are not ready have the most to report.
apiVersion: v1
kind: Service
metadata:
  name: constgnn-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: constgnn
    app.kubernetes.io/component: replica
  ports:
    - { name: http, port: 8000, targetPort: http }
