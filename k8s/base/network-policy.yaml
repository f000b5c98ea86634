# Nodes talk only through Redis and MongoDB, to which each overlay opens the way.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: a2a-router
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: a2a-router}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {a2a-router/clients: "true"}
      ports:
        - port: http
    - from:
        - namespaceSelector:
            matchLabels: {a2a-router/monitoring: "true"}
      ports:
        - port: metrics
  egress:
    # DNS, at any address, since some clusters run a cache on each machine.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # OTLP.
    - to:
        - namespaceSelector:
            matchLabels: {a2a-router/monitoring: "true"}
      ports:
        - port: 4317
        - port: 4318
    # Public addresses: remote agents, webhooks, issuers and the model's hub.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
