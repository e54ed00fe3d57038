apiVersion: v1
kind: Service
metadata:
  name: allocator
spec:
  selector: {app.kubernetes.io/name: allocator}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# Names each node, for Prometheus and for a pause while Redis is down.
apiVersion: v1
kind: Service
metadata:
  name: allocator-nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: allocator}
  ports:
    - {name: http, port: 8000, targetPort: http}
