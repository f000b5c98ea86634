apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app.kubernetes.io/name: redis}
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: redis}
  # Two at once would split the nodes between them.
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {app.kubernetes.io/name: redis, app.kubernetes.io/component: store}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:8.8
          args: [redis-server, --save, "", --requirepass, $(STORE_PASSWORD)]
          env:
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: a2a-router, key: STORE_PASSWORD}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
