apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: a2a-router-to-stores
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: a2a-router}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: store}
---
# The stores hear only the nodes, and call nobody.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stores
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: store}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: a2a-router}
      ports:
        - port: 6379
        - port: 27017
