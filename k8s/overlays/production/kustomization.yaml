# Redis and MongoDB are outside. The Secret a2a-router gives REDIS_URL, MONGODB_URI and A2A_SECRET_KEY.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: a2a-router
resources:
  - ../../base
  - network-policy.yaml
images:
  - {name: a2a-router, newName: registry.example.com/a2a-router, newTag: "0.1.0"}
configMapGenerator:
  - name: a2a-router
    behavior: merge
    literals:
      - A2A_PUBLIC_URL=https://a2a.example.com
      - A2A_PUBLIC_DIRECTORY=false
      # - OTEL_EXPORTER_OTLP_ENDPOINT=http://otel-collector.monitoring:4318
patches:
  - path: secrets.yaml
  - target: {kind: Ingress}
    patch: |
      - {op: replace, path: /spec/rules/0/host, value: &host a2a.example.com}
      - {op: replace, path: /spec/tls/0/hosts/0, value: *host}
