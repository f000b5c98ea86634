apiVersion: apps/v1
kind: Deployment
metadata:
  name: a2a-router
spec:
  # There is no `replicas`, since each apply would then overrule the autoscaler.
  selector:
    matchLabels: {app.kubernetes.io/name: a2a-router}
  # One node at a time, so that its clients settle on the others before the next one drains.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: a2a-router}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # Service links would add variables named A2A_ROUTER_* and REDIS_*, among the router's own settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # At least preStop, twice A2A_DRAIN_PERIOD and 10 s.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: a2a-router}
      containers:
        - name: router
          image: a2a-router
          imagePullPolicy: IfNotPresent
          args: [serve]
          envFrom:
            - configMapRef: {name: a2a-router}
            - secretRef: {name: a2a-router}
          env:
            - name: A2A_NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: http, containerPort: 3000}
            - {name: metrics, containerPort: 9464}
          # The figures are those of docs/performance.md.
          resources:
            requests:
              # At 54 µs for a steady live message and 490 µs for an A2A call: 9,000 messages or 1,000 calls a second.
              # There is no limit, since throttling would stall every socket at once.
              cpu: 500m
              # Any node may become the leader, which takes 242 MiB with the model and 10,000 agents. 20,000 sockets at
              # 4.8 KiB and as many registry entries at 6.1 KiB add 213 MiB.
              memory: 512Mi
            limits:
              # 100,000 of each make 1.3 GiB. The rest is for messages that wait for slow sockets or for Redis.
              memory: 2Gi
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
          lifecycle:
            # A draining node refuses new clients, so the load balancers must have dropped it first.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        # It holds only the Decision Agent's model.
        - name: data
          emptyDir: {sizeLimit: 2Gi}
