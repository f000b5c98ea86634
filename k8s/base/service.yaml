apiVersion: v1
kind: Service
metadata:
  name: a2a-router
spec:
  selector: {app.kubernetes.io/name: a2a-router}
  ports:
    - {name: http, port: 3000, targetPort: http}
    # The same port of the pod. A proxy picks HTTP/1.1 or HTTP/2 for each port of a Service.
    - {name: grpc, port: 3001, targetPort: http, appProtocol: kubernetes.io/h2c}
