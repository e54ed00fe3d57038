apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - services.yaml
  - disruption-budget.yaml
labels:
  - pairs: {app.kubernetes.io/name: allocator}
    includeSelectors: true
images:
  - name: allocator
    newName: registry.example.com/allocator
    newTag: 0.1.0
