# It fails if any message is lost, repeated, out of order or refused. The Secret a2a-loadtest gives A2A_TOKEN.
apiVersion: batch/v1
kind: Job
metadata:
  name: loadtest
spec:
  # Each pod brings a crowd of its own, so more pods make more load.
  parallelism: 1
  backoffLimit: 0
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {app.kubernetes.io/name: loadtest}
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: loadtest
          image: a2a-router-loadtest
          imagePullPolicy: IfNotPresent
          args: [run, --sockets=2000, --agents-per-socket=5, --rate=5000, --duration=60s]
          env:
            - {name: A2A_URL, value: "http://a2a-router:3000"}
            - name: A2A_TOKEN
              valueFrom:
                secretKeyRef: {name: a2a-loadtest, key: A2A_TOKEN}
          resources:
            # A fixed rate keeps one thread busy.
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
