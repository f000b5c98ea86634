# One Redis and one MongoDB beside the nodes, and no Ingress. The Secret a2a-router gives STORE_PASSWORD and
# A2A_SECRET_KEY.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: a2a-router
resources:
  - ../../base
  - redis.yaml
  - mongodb.yaml
  - network-policy.yaml
patches:
  - target: {kind: Deployment, name: a2a-router}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: REDIS_URL, value: "redis://default:$(STORE_PASSWORD)@redis:6379"}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: MONGODB_URI, value: "mongodb://a2a:$(STORE_PASSWORD)@mongodb:27017/?authSource=admin"}
      # Three nodes then fit on a laptop.
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/cpu, value: 200m}
  - target: {kind: HorizontalPodAutoscaler}
    patch: |
      - {op: replace, path: /spec/maxReplicas, value: 4}
  - target: {kind: Ingress}
    patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: Ingress
      metadata: {name: any}
