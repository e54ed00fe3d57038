apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: allocator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: allocator}
