# docs/reference/deployment.md says how to make the Secret `constgnn`, which holds the keys and the store's URL.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [models.yaml, replicas.yaml, services.yaml, admin.yaml]
images:
  - name: constgnn
    newName: registry.example.com/constgnn
    newTag: 0.1.0
