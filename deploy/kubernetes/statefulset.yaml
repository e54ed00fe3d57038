# Not a Deployment: a node's journal must outlive its pod, and come back to the pod that replaces it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: allocator
spec:
  serviceName: allocator-nodes
  replicas: 3
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: allocator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: allocator}
    spec:
      # Else the Service named allocator would set ALLOCATOR_PORT to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Workers, then the counter and the updater, then the drainer each get the drain and 15 s more to finish.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: allocator}
      containers:
        - name: allocator
          image: allocator
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: allocator}
          env:
            # Named so that a pod cannot start without them, on a Redis or an archive of its own.
            - name: ALLOCATOR_REDIS_URL
              valueFrom:
                secretKeyRef: {name: allocator, key: ALLOCATOR_REDIS_URL}
            - name: ALLOCATOR_ARCHIVE
              valueFrom:
                secretKeyRef: {name: allocator, key: ALLOCATOR_ARCHIVE}
            # The default follows the machine's cores, not the pod's share of them.
            - {name: ALLOCATOR_WORKERS, value: "2"}
            # After SIGTERM it fails /readyz but answers on, while the cluster stops sending to it.
            - {name: ALLOCATOR_DRAIN_SECONDS, value: "10"}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          # No CPU limit: throttling would stall answers for tens of milliseconds.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
