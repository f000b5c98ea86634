# Sockets, streams and blocking calls may last for hours. The annotations are those of ingress-nginx and of HAProxy's
# controller; each ignores the other's.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: a2a-router
  annotations:
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    # The router enforces its own limits, and says which one was passed.
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    haproxy.org/timeout-server: 1h
    haproxy.org/load-balance: leastconn
spec:
  tls:
    - hosts: [a2a.example.com]
      secretName: a2a-router-tls
  rules:
    - host: a2a.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: a2a-router, port: {name: http}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: a2a-router-grpc
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: GRPC
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    haproxy.org/server-proto: h2
    haproxy.org/timeout-server: 1h
spec:
  tls:
    - hosts: [a2a.example.com]
      secretName: a2a-router-tls
  rules:
    - host: a2a.example.com
      http:
        paths:
          # ingress-nginx refuses a dot in a path of type Prefix.
          - path: /lf.a2a.v1.A2AService/
            pathType: ImplementationSpecific
            backend:
              service: {name: a2a-router, port: {name: grpc}}
