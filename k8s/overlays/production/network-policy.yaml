# The usual ports of Redis, Redis with TLS, Sentinel and MongoDB. Add `to` with the addresses of yours.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: a2a-router-to-stores
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: a2a-router}
  policyTypes: [Egress]
  egress:
    - ports:
        - port: 6379
        - port: 6380
        - port: 26379
        - port: 27017
