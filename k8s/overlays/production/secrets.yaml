# Naming the keys keeps a pod from starting without them, when it would run alone on SQLite.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: a2a-router
spec:
  template:
    spec:
      containers:
        - name: router
          env:
            - name: REDIS_URL
              valueFrom:
                secretKeyRef: {name: a2a-router, key: REDIS_URL}
            - name: MONGODB_URI
              valueFrom:
                secretKeyRef: {name: a2a-router, key: MONGODB_URI}
